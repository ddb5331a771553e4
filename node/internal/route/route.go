// Package route chooses, once for each operation, the node that carries it out, and
// takes the operation there.
package route

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/placement"
)

// patience is how long a request looks for an owner that will take it: well over
// the time that a dead one takes to lose its lease.
const patience = 15 * time.Second

// A Router sends each operation to its sandbox's owner.
type Router struct {
	registry *placement.Registry
	local    op.Doer
	// afterSetup repeats a try that has failed for want of what is still being installed.
	afterSetup func(ctx context.Context, try func() error) error
}

// New returns a router, which also carries out what other nodes send to this one.
func New(registry *placement.Registry, local op.Doer, afterSetup func(context.Context, func() error) error) *Router {
	serve(registry.Mesh(), local)
	return &Router{registry, local, afterSetup}
}

// A trip is one request's way to an owner, over as many tries as that takes.
type trip struct {
	*Router
	request op.Request
	body    *body
	emit    op.Emit
	started bool // a stream has been announced
	watched bool // the last try was a watch that an owner took up
	told    bool // and something more has been emitted
}

// Do carries out a request, here or on another node. It tries again only what no node
// has started, or what changes nothing. Served says that some node took the request up
// and answered.
func (r *Router) Do(ctx context.Context, request op.Request, content io.Reader, emit op.Emit) (served bool, _ error) {
	if request.Kind == op.RunOnce {
		return true, r.local.Do(ctx, request, content, emit)
	}
	t := &trip{Router: r, request: request, emit: emit}
	if content != nil {
		t.body = &body{rest: content}
	}
	var final error
	err := r.afterSetup(ctx, func() (err error) {
		served, err = t.deliver(ctx)
		if t.told || t.body != nil && t.body.spent { // so it cannot be sent again
			final, err = err, nil
		}
		return err
	})
	return served, cmp.Or(final, err)
}

// deliver looks for an owner that takes the request.
func (t *trip) deliver(ctx context.Context) (served bool, _ error) {
	var deadline time.Time
	for tries := 0; ; tries++ {
		node, err := t.locate(ctx, tries == 0)
		if node != "" {
			err = t.send(ctx, node)
		}
		if !errors.Is(err, sandbox.StaleOwner) && !errors.Is(err, errNoAnswer) {
			return node != "", err
		}
		if err = t.mayRetry(err); err != nil {
			return false, err
		}
		if tries == 0 || t.watched {
			tries, t.watched, deadline = 0, false, time.Now().Add(patience)
		} else if time.Now().After(deadline) {
			return false, sandbox.Unavailable.Errorf(
				"sandbox %q belongs to a node that does not answer this one; try again, or another node",
				t.request.Key.Name,
			)
		}
		if !sandbox.Pause(ctx, time.Duration(min(tries, 10))*10*time.Millisecond) {
			return false, context.Cause(ctx)
		}
	}
}

// mayRetry returns nil if a request may be sent again after a failure, or else its answer.
func (t *trip) mayRetry(err error) error {
	r := t.request
	unstarted := errors.Is(err, sandbox.StaleOwner) || errors.Is(err, mesh.ErrUnsent) ||
		r.Kind == op.Attach && !t.told || r.Kind == op.WriteFile && !t.body.sent || r.Kind == op.Dial && !t.started
	switch {
	case r.Kind == op.Watch:
		return nil
	case r.Kind == op.Follow && t.started: // its caller knows where to go on from
		return sandbox.Interrupted.Errorf("sandbox %q has changed its node", r.Key.Name)
	case !unstarted && !r.Kind.Reads() && (t.told || r.Kind != op.Create && r.IdempotencyKey == ""):
		return sandbox.OutcomeUnknown.Errorf(
			"the node that owns sandbox %q stopped answering, so the request may or may not have had its effect; "+
				"check before repeating it",
			r.Key.Name,
		)
	case t.told || t.body != nil && t.body.spent:
		return sandbox.Interrupted.Errorf(
			"sandbox %q lost its node during the transfer, which changed nothing; try again",
			r.Key.Name,
		)
	}
	return nil
}

// locate returns the node to ask. Without one, its error is the request's answer.
func (t *trip) locate(ctx context.Context, cached bool) (node string, err error) {
	r := &t.request
	registry := t.registry
	if touch := registry.InTouch(); touch.Err() != nil {
		return "", context.Cause(touch)
	}
	if r.Record == nil && cached && (r.Kind != op.Create || r.IdempotencyKey == "") {
		if route, ok := registry.Route(r.Key); ok {
			return route.Node, nil
		}
	}
	var record *placement.Record
	switch {
	case r.Record != nil: // its owner did not answer, so this node does
		return registry.Self().ID, nil
	case r.Kind == op.Create && r.Creates():
		record, r.Created, err = registry.Create(ctx, r.Key, r.Patch.Set, r.Keyed())
	case r.Creates():
		record, _, err = registry.Create(ctx, r.Key, sandbox.Spec{}, nil)
	default:
		record, err = registry.Find(ctx, r.Key)
	}
	if err != nil {
		return "", err
	}
	if r.Created || r.Kind == op.Get && record != nil && !record.Owned() {
		// The record is the answer. A creation is audited inside its jurisdiction.
		r.Record = record
		if r.Created && !registry.Self().Within(record.Spec.Jurisdiction) {
			return record.Owner, nil
		}
		return registry.Self().ID, nil
	}
	claimed, err := registry.Claim(ctx, record)
	switch {
	case err != nil && r.Kind == op.Delete && !r.IfExpired && ctx.Err() == nil:
		return "", registry.Discard(ctx, record)
	case err != nil:
		return "", err
	case claimed != nil:
		return claimed.Owner, nil
	case r.Creates():
		return "", sandbox.StaleOwner.Errorf("the sandbox was deleted")
	case r.Kind == op.Delete:
		return "", nil
	}
	return "", op.NotFound(r.Key)
}

func (t *trip) send(ctx context.Context, node string) error {
	if node == t.registry.Self().ID {
		var content io.Reader
		if t.body != nil {
			content = t.body.reader()
		}
		return t.local.Do(ctx, t.request, content, t.pass)
	}
	to := owner{Mesh: t.registry.Mesh(), Node: node, Tenure: t.registry.Tenure(node), InTouch: t.registry.InTouch()}
	return to.forward(ctx, t.request, t.body, t.pass)
}

// pass hides from the caller that a stream has been started twice. A watcher is told
// that it may have missed changes.
func (t *trip) pass(e op.Event) error {
	t.watched = t.request.Kind == op.Watch
	switch {
	case !e.Started:
		t.told = true
	case !t.started:
		t.started = true
	case t.request.Kind == op.Watch:
		e = op.Event{Change: &sandbox.Change{Type: "overflow", Path: sandbox.Absolute(t.request.Path)}}
	default:
		return nil
	}
	return t.emit(e)
}

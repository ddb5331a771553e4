// Package route takes each request to the node that owns its sandbox.
//
// A Router finds the owner in the registry, and creates or claims the sandbox if need be. It then carries the request
// out on this node, or forwards it over the mesh. If the owner changes or stops answering, the router tries again, but
// only when that cannot make a request run twice.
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

// searchLimit is how long a request looks for an owner that will take it. That is well over the time that a dead
// owner takes to lose its lease.
const searchLimit = 15 * time.Second

// A Router sends each request to its sandbox's owner.
type Router struct {
	members   *placement.Members
	sandboxes *placement.Sandboxes
	local     op.Doer
	// afterSetup repeats a try that has failed because a part of the Linux tier is still being installed.
	afterSetup func(ctx context.Context, try func() error) error
}

// New returns a router. Local carries out the requests for this node, wherever they entered the cluster.
func New(registry *placement.Registry, local op.Doer, afterSetup func(context.Context, func() error) error) *Router {
	serve(registry.Members.Mesh(), local)
	return &Router{registry.Members, registry.Sandboxes, local, afterSetup}
}

// A delivery is one request's way to an owner, over as many tries as that takes.
type delivery struct {
	*Router
	request op.Request
	body    *body
	emit    op.Emit

	started  bool // The caller has been told that its stream has started.
	answered bool // The caller has been sent some other event.
	resumed  bool // An owner took up the last try of an endless stream, so the search starts afresh.
}

// Do carries out a request, here or on another node. Served says that some node took the request up and answered.
func (r *Router) Do(ctx context.Context, request op.Request, content io.Reader, emit op.Emit) (served bool, _ error) {
	if request.Op.WithoutSandbox {
		return true, r.local.Do(ctx, request, content, emit)
	}
	d := &delivery{Router: r, request: request, emit: emit}
	if content != nil {
		d.body = &body{rest: content}
	}
	var final error
	err := r.afterSetup(ctx, func() (err error) {
		served, err = d.deliver(ctx)
		if d.cannotBeSentAgain() {
			final = err
			return nil
		}
		return err
	})
	return served, cmp.Or(final, err)
}

func (d *delivery) cannotBeSentAgain() bool { return d.answered || d.body != nil && d.body.spent }

// deliver looks for an owner that takes the request.
func (d *delivery) deliver(ctx context.Context) (served bool, _ error) {
	var deadline time.Time
	for tries := 0; ; tries++ {
		node, err := d.locate(ctx, tries == 0)
		if node != "" {
			err = d.send(ctx, node)
		}
		if !errors.Is(err, sandbox.StaleOwner) && !errors.Is(err, errNoAnswer) {
			return node != "", err
		}
		if err := d.mayRetry(err); err != nil {
			return false, err
		}
		if tries == 0 || d.resumed {
			tries = 0
			d.resumed = false
			deadline = time.Now().Add(searchLimit)
		} else if time.Now().After(deadline) {
			return false, sandbox.Unavailable.Errorf(
				"sandbox %q belongs to a node that does not answer this one; try again, or another node",
				d.request.Key.Name)
		}
		if !sandbox.Pause(ctx, time.Duration(min(tries, 10))*10*time.Millisecond) {
			return false, context.Cause(ctx)
		}
	}
}

// mayRetry returns nil if the request may be sent again after a failure. Otherwise it returns the caller's error.
func (d *delivery) mayRetry(failure error) error {
	r := d.request
	switch {
	case r.Op.Retry == op.RetryAlways:
		return nil
	case r.Op.Retry == op.RetryByCaller && d.started:
		return sandbox.Interrupted.Errorf("sandbox %q has changed its node", r.Key.Name)
	case !d.repeatIsHarmless(failure):
		return sandbox.OutcomeUnknown.Errorf(
			"the node that owns sandbox %q stopped answering, so the request may or may not have had its effect; "+
				"check before repeating it", r.Key.Name)
	case d.cannotBeSentAgain():
		return sandbox.Interrupted.Errorf(
			"sandbox %q lost its node during the transfer, which changed nothing; try again", r.Key.Name)
	}
	return nil
}

// repeatIsHarmless reports whether the request cannot have its effect twice if it is repeated after a failure.
func (d *delivery) repeatIsHarmless(failure error) bool {
	r := d.request
	neverBegun := errors.Is(failure, sandbox.StaleOwner) || errors.Is(failure, mesh.ErrUnsent)
	switch {
	case neverBegun || r.Op.Reads:
		return true
	case r.Op.Retry == op.RetryUntilAnswered || r.IdempotencyKey != "":
		return !d.answered
	case r.Op.Retry == op.RetryUntilBodySent:
		return !d.body.sent
	case r.Op.Retry == op.RetryUntilStarted:
		return !d.started
	}
	return false
}

// locate returns the node to ask. If there is no node, the error is the request's result.
func (d *delivery) locate(ctx context.Context, useCache bool) (node string, err error) {
	r := &d.request
	self := d.members.Self()
	if quorum := d.members.QuorumContext(); quorum.Err() != nil {
		return "", context.Cause(quorum)
	}
	if r.Record != nil { // The owner did not answer, and this node can answer from the record too.
		return self.ID, nil
	}
	keyedCreation := r.Op.WhenMissing == op.CreateWithSettings && r.IdempotencyKey != ""
	if useCache && !keyedCreation {
		if route, ok := d.sandboxes.Route(r.Key); ok {
			return route.Node, nil
		}
	}
	record, err := d.findOrCreate(ctx)
	if err != nil {
		return "", err
	}
	readsUnowned := r.Op.Reads && r.Op.AnswersFromRecord && record != nil && !record.Owned()
	if !r.Created && !readsUnowned {
		return d.claim(ctx, record)
	}
	r.Record = record
	if r.Created && !self.Within(record.Spec.Jurisdiction) {
		return record.Owner, nil // A creation is audited inside its jurisdiction.
	}
	return self.ID, nil
}

// findOrCreate returns the sandbox's record, or nil if there is none and the request does not create it.
func (d *delivery) findOrCreate(ctx context.Context) (record *placement.Record, err error) {
	r := &d.request
	switch {
	case !r.Creates():
		record, err = d.sandboxes.Find(ctx, r.Key)
	case r.Op.WhenMissing == op.CreateWithSettings:
		record, r.Created, err = d.sandboxes.Create(ctx, r.Key, r.Settings().Set, r.Keyed())
	default:
		record, _, err = d.sandboxes.Create(ctx, r.Key, sandbox.Spec{}, nil)
	}
	return record, err
}

// claim returns the sandbox's owner, and gives the sandbox an owner if it has none.
func (d *delivery) claim(ctx context.Context, record *placement.Record) (node string, _ error) {
	r := d.request
	claimed, err := d.sandboxes.Claim(ctx, record)
	switch {
	case err != nil && r.Op.Deletes && ctx.Err() == nil:
		return "", d.sandboxes.Discard(ctx, record)
	case err != nil:
		return "", err
	case claimed != nil:
		return claimed.Owner, nil
	case r.Creates():
		return "", sandbox.StaleOwner.Errorf("the sandbox was deleted")
	case r.Op.WhenMissing == op.Succeed:
		return "", nil
	}
	return "", op.NotFound(r.Key)
}

func (d *delivery) send(ctx context.Context, node string) error {
	if node == d.members.Self().ID {
		var content io.Reader
		if d.body != nil {
			content = d.body.reader()
		}
		return d.local.Do(ctx, d.request, content, d.passOn)
	}
	to := owner{
		Mesh:   d.members.Mesh(),
		Node:   node,
		Lease:  d.members.LeaseContext(node),
		Quorum: d.members.QuorumContext(),
	}
	return to.forward(ctx, d.request, d.body, d.passOn)
}

// passOn gives an event to the caller, and hides that a stream has been started twice. The caller of an endless
// stream is told that it may have missed something.
func (d *delivery) passOn(e op.Event) error {
	endless := d.request.Op.Retry == op.RetryAlways
	d.resumed = endless
	switch {
	case !e.Started:
		d.answered = true
	case !d.started:
		d.started = true
	case endless:
		e = op.Event{Answer: d.request.AfterResume()}
	default:
		return nil
	}
	return d.emit(e)
}

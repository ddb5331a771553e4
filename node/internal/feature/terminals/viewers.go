package terminals

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/internal/share"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/host"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/node/internal/pipeline"
	"github.com/sandbar-edge/sandbar/pty"
)

// Viewers cost little and stay long, so they are counted apart from requests.
const maxViewersInNamespace, maxViewers = 4096, 16384

// Viewers are the connections to terminal sessions that have entered through this node.
type Viewers struct {
	pipeline *pipeline.Pipeline
	detached context.Context
	counts   share.Ledger

	mu     sync.Mutex
	relays map[relayKey]*relay
}

// NewViewers returns an empty set. Its relays end with detached at the latest.
func NewViewers(detached context.Context, p *pipeline.Pipeline) *Viewers {
	return &Viewers{pipeline: p, detached: detached, relays: map[relayKey]*relay{}}
}

// Count counts the viewers.
func (all *Viewers) Count() int64 {
	_, total := all.counts.Held("")
	return total
}

// admit counts a viewer until leave is called, if its namespace has room for another.
func (all *Viewers) admit(namespace string) (leave func(), _ error) {
	inNamespace, onNode := all.counts.Add(namespace, 1)
	leave = func() { all.counts.Add(namespace, -1) }
	if inNamespace > maxViewersInNamespace || !share.Allows(inNamespace, maxViewers-onNode) {
		leave()
		return nil, sandbox.Overloaded.Errorf("the node has its limit of %d viewers in a namespace, or %d in all; "+
			"try again, or another node", maxViewersInNamespace, maxViewers)
	}
	return leave, nil
}

// A view is what a client asks for when it attaches.
type view struct {
	sandbox, session, shell string
	// mode is "watch" or "control". By default it is the most that the session and any ticket allow.
	mode   string
	window sandbox.Window
	from   *sandbox.Position
	// existing keeps the view from creating the sandbox.
	existing bool
}

func (w view) controls() bool {
	return w.mode == "control" || w.mode == "" && w.session != sandbox.Activity
}

// An attachedViewer is a viewer that is connected to a session. It must be closed.
type attachedViewer struct {
	pty.Viewer
	// ctx ends when the viewer loses its access, or when the node shuts down.
	ctx     context.Context
	end     context.CancelCauseFunc
	pass    sandbox.Pass
	closers []func()
}

func (v *attachedViewer) onClose(closer func()) { v.closers = append(v.closers, closer) }

func (v *attachedViewer) close() {
	for _, closer := range v.closers {
		closer()
	}
}

// attach connects a viewer. The request context covers only the connecting. The viewer then stays connected, at
// most until the closing context ends.
func (all *Viewers) attach(request, closing context.Context, c auth.Caller, w view) (_ *attachedViewer, err error) {
	v := &attachedViewer{}
	if c.Ticket != nil {
		if c, w, err = redeem(c, w); err != nil {
			return nil, err
		}
		v.pass = c.Ticket.Pass
	}
	w.session = cmp.Or(w.session, sandbox.MainSession)
	leave, err := all.admit(c.Namespace)
	if err != nil {
		return nil, err
	}
	v.onClose(leave)
	if err := all.connect(request, closing, v, all.pipeline.As(c), w); err != nil {
		v.close()
		return nil, err
	}
	return v, nil
}

// connect gets the first screen, and connects the viewer with its session's input and output.
func (all *Viewers) connect(request, closing context.Context, v *attachedViewer, c *pipeline.Client, w view) error {
	target := c.At(w.sandbox)
	target.Existing = w.existing
	target.Pass = v.pass
	open := read
	if w.controls() {
		open = attach
	}
	launch := host.Launch{Session: w.session, Shell: w.shell, Window: w.window}
	first, err := open.Call(request, target, screenRequest{Launch: launch, From: w.from})
	if err != nil {
		return err
	}
	// From here on, the viewer must not reach a new sandbox that has the same name.
	v.pass.SandboxID = first.Pass.SandboxID
	target.Pass = v.pass
	last := first.Frames[len(first.Frames)-1]
	outputID := last.ID
	if w.session == sandbox.Activity { // The activity session goes on under new IDs.
		outputID = ""
	}
	v.First = first.Frames
	v.connectRequests(target, w, outputID)
	v.limitLifetime(closing, c)
	if last.Ending != nil {
		return nil
	}

	key := relayKey{sandbox.Key{Namespace: c.Namespace, Name: w.sandbox}, v.pass.SandboxID, w.session, outputID}
	r := all.join(key, last.Position, v)
	v.Mirror = &r.mirror
	// The owner streams a run's output only if it knew of a viewer when the run began, so wait until it does know.
	select {
	case <-r.flowing.Done():
		return nil
	case <-request.Done():
		return context.Cause(request)
	}
}

// connectRequests lets the viewer catch up after it has fallen behind, and lets it type if it controls the session.
func (v *attachedViewer) connectRequests(target op.Target, w view, outputID string) {
	v.Window = w.window
	v.Frames = func(ctx context.Context, from *sandbox.Position) ([]sandbox.Frame, error) {
		now, err := read.Call(ctx, target, screenRequest{host.Launch{Session: w.session}, outputID, from})
		return now.Frames, err
	}
	if w.controls() {
		v.Type = func(ctx context.Context, input []byte, window sandbox.Window) error {
			return Type.Do(ctx, target, Keys{Session: w.session, OutputID: outputID, Window: window, Data: input})
		}
	}
}

// limitLifetime makes the viewer end with its caller's token, and with any ticket.
func (v *attachedViewer) limitLifetime(closing context.Context, c *pipeline.Client) {
	ctx, done := c.Tokens.While(closing, c.Hash, c.ExpiresAt)
	v.ctx, v.end = context.WithCancelCause(ctx)
	v.onClose(done)
	v.onClose(func() { v.end(nil) })
	if c.Ticket != nil {
		expiry := time.AfterFunc(time.Until(c.Ticket.ExpiresAt), func() { v.end(auth.ErrTicket) })
		v.onClose(func() { expiry.Stop() })
	}
}

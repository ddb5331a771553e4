package service

import (
	"cmp"
	"context"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/internal/share"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/pty"
)

// Viewers cost little and stay long, so they are counted apart from requests.
const maxViewersInNamespace, maxViewers = 4096, 16384

// A View asks to attach to a terminal session.
type View struct {
	Sandbox, Session, Shell string
	// Mode is watch or control. By default it is all that the session and a ticket allow.
	Mode   string
	Window sandbox.Window
	From   *sandbox.Position
	// Existing keeps it from creating the sandbox.
	Existing bool
}

// A Viewing lasts until it is closed, or its access ends.
type Viewing struct {
	pty.Viewer
	Context context.Context
	closers []func()
}

// Close must be called.
func (v *Viewing) Close() {
	for _, closer := range v.closers {
		closer()
	}
}

// admitViewer counts a viewer until leave is called, if its namespace has room for another.
func (s *Service) admitViewer(namespace string) (leave func(), _ error) {
	inNamespace, onNode := s.viewers.Add(namespace, 1)
	leave = func() { s.viewers.Add(namespace, -1) }
	if inNamespace > maxViewersInNamespace || !share.Allows(inNamespace, maxViewers-onNode) {
		leave()
		return nil, sandbox.Overloaded.Errorf("the node has its limit of %d viewers in a namespace, or %d in all; "+
			"try again, or another node", maxViewersInNamespace, maxViewers)
	}
	return leave, nil
}

// Attach starts a viewing, which outlasts the request, and ends with lasting at the latest.
func (s *Service) Attach(request, lasting context.Context, c Caller, view View) (_ *Viewing, err error) {
	var pass sandbox.Pass
	if c.Ticket != nil {
		if c, view, err = redeem(c, view); err != nil {
			return nil, err
		}
		pass = c.Ticket.Pass
	}
	view.Session = cmp.Or(view.Session, sandbox.MainSession)
	control := view.Mode == "control" || view.Mode == "" && view.Session != sandbox.Activity

	leave, err := s.admitViewer(c.Namespace)
	if err != nil {
		return nil, err
	}
	v := &Viewing{closers: []func(){leave}}
	defer func() {
		if err != nil {
			v.Close()
		}
	}()
	key := sandbox.Key{Namespace: c.Namespace, Name: view.Sandbox}
	do := func(ctx context.Context, kind op.Kind, t op.Terminal) (event op.Event, err error) {
		t.Session = view.Session
		err = s.Do(
			ctx,
			c,
			op.Request{Kind: kind, Key: key, Pass: pass, Terminal: &t, Existing: view.Existing},
			nil,
			func(e op.Event) error {
				event = e
				return nil
			},
		)
		return event, err
	}
	kind := op.Frames
	if control {
		kind = op.Attach
	}
	first, err := do(request, kind, op.Terminal{Shell: view.Shell, Window: view.Window, From: view.From})
	if err != nil {
		return nil, err
	}
	end := first.Frames[len(first.Frames)-1]
	id := end.ID
	pass.SandboxID = first.Pass.SandboxID
	if view.Session == sandbox.Activity { // which goes on under other IDs
		id = ""
	}
	v.First = first.Frames
	v.Window = view.Window
	v.Frames = func(ctx context.Context, from *sandbox.Position) ([]sandbox.Frame, error) {
		e, err := do(ctx, op.Frames, op.Terminal{ID: id, From: from})
		return e.Frames, err
	}
	if control {
		v.Type = func(ctx context.Context, input []byte, window sandbox.Window) error {
			_, err := do(ctx, op.Type, op.Terminal{ID: id, Window: window, Input: input})
			return err
		}
	}

	ctx, done := s.Tokens.While(lasting, c.Hash, c.ExpiresAt)
	ctx, cancel := context.WithCancelCause(ctx)
	v.Context = ctx
	v.closers = append(v.closers, done, func() { cancel(nil) })
	if c.Ticket != nil {
		expiry := time.AfterFunc(time.Until(c.Ticket.ExpiresAt), func() { cancel(auth.ErrTicket) })
		v.closers = append(v.closers, func() { expiry.Stop() })
	}
	if end.Ending == nil {
		r := s.join(followed{key, pass.SandboxID, view.Session, id}, end.Position, v, seat{pass, cancel})
		v.Mirror = &r.mirror
		select { // The owner streams a run's output only if it knew of a watcher when the run began.
		case <-r.flowing.Done():
		case <-request.Done():
			return nil, context.Cause(request)
		}
	}
	return v, nil
}

// Viewers counts those that are attached through this node, and Relays the streams that they share.
func (s *Service) Viewers() int64 {
	_, all := s.viewers.Held("")
	return all
}

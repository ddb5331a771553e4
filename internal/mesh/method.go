package mesh

import (
	"context"
	"errors"
	"fmt"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A Method is a service that takes one message and answers with one.
type Method[In, Out any] struct {
	Name string
	Lane Lane
}

type reply[Out any] struct {
	Out Out            `json:"out"`
	Err *sandbox.Error `json:"err,omitempty"`
}

// Serve answers the method's calls. A caller on another node gets a *sandbox.Error unchanged, and a generic error in
// place of any other.
func (method Method[In, Out]) Serve(m *Mesh, do func(ctx context.Context, from string, in In) (Out, error)) {
	m.Handle(method.Name, func(ctx context.Context, s *Stream) {
		var in In
		if s.Receive(&in) != nil {
			return
		}
		out, err := do(ctx, s.Peer, in)
		s.Send(reply[Out]{out, m.Public(ctx, method.Name, err)})
	})
	m.mu.Lock()
	defer m.mu.Unlock()
	m.direct[method.Name] = do
}

// Public returns the form of an error that another node may see. It logs an error whose details it hides.
func (m *Mesh) Public(ctx context.Context, service string, err error) *sandbox.Error {
	if err == nil {
		return nil
	}
	public := sandbox.Public(err)
	if public.Code == sandbox.Internal && ctx.Err() == nil && !errors.Is(err, context.Canceled) {
		m.cfg.Log.Error("a call from another node failed", "service", service, "error", err)
	}
	return public
}

// Call calls the method on a node, which may be this one.
func (method Method[In, Out]) Call(ctx context.Context, m *Mesh, to string, in In) (out Out, err error) {
	if to == m.cfg.Self.ID {
		m.mu.Lock()
		do, ok := m.direct[method.Name].(func(context.Context, string, In) (Out, error))
		m.mu.Unlock()
		if !ok {
			return out, fmt.Errorf("%w: it is starting", ErrUnsent)
		}
		return do(ctx, to, in)
	}
	s, err := m.Open(ctx, to, method.Lane, method.Name)
	if err != nil {
		return out, err
	}
	defer s.Close()
	var answer reply[Out]
	if err = s.Send(in); err == nil {
		err = s.Receive(&answer)
	}
	switch {
	case err != nil:
		return out, errors.Join(err, context.Cause(ctx))
	case answer.Err != nil:
		return answer.Out, answer.Err
	}
	return answer.Out, nil
}

package host

import (
	"context"
	"io"
	"slices"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/placement"
)

func (h *Host) doPorts(owned *placement.Owned, r op.Request, emit op.Emit) (err error) {
	switch {
	case r.Kind == op.Ports:
	case r.Kind == op.Unexpose:
		err = h.patiently(unknown, func() error { return owned.Unexpose(r.Port) })
	case owned.Record().Spec.Tier == "isolate":
		err = sandbox.TierRequired.Errorf(
			`sandbox %q has tier "isolate", which has no ports; set its tier to "auto"`,
			r.Key.Name,
		)
	default:
		h.touchAwake(r.Key)
		err = h.patiently(unknown, func() error { return owned.Expose(r.Port, r.Public) })
	}
	if err != nil {
		return err
	}
	return emit(op.Event{Ports: owned.Record().Ports, SandboxID: owned.Record().ID})
}

// admitStranger checks a visitor or a pass before the wake, so that a bad one cannot cause that.
func (h *Host) admitStranger(ctx context.Context, r op.Request) error {
	if r.Visitor == nil && r.Pass.SandboxID == "" {
		return nil
	}
	owned, err := h.Registry.Own(ctx, r.Key)
	if err != nil {
		return err
	}
	if r.Visitor == nil {
		return r.Pass.Check(passOf(owned.Record()))
	}
	return admits(owned.Record(), r.Port, r.Visitor)
}

func admits(record *placement.Record, port int, v *sandbox.Visitor) error {
	i := slices.IndexFunc(record.Ports, func(p sandbox.Exposed) bool { return p.Port == port })
	if v.Admitted && record.ID == v.SandboxID {
		return nil
	}
	if i < 0 || record.ID != v.SandboxID {
		return sandbox.ErrNoPreview
	}
	if !record.Ports[i].Public && record.Ports[i].Nonce != v.Nonce {
		return sandbox.Unauthorized.Errorf(
			"this preview is not public; open the whole URL that came with it, " +
				"or send its token as Sandbar-Preview-Token",
		)
	}
	return nil
}

// dial carries a connection until the guest ends it, or its visitor is no longer admitted.
func (s *session) dial(ctx context.Context, r op.Request, body io.Reader, emit op.Emit) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	conn, err := s.machine.Dial(ctx, r.Port)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := emit(op.Event{Started: true}); err != nil {
		return err
	}
	if r.Visitor != nil {
		go sandbox.Every(ctx, clockTick, func() {
			if err := admits(s.record(), r.Port, r.Visitor); err != nil {
				cancel(err)
			}
		})
	}
	go func() {
		if _, err := io.Copy(conn, body); err == nil {
			conn.CloseWrite()
		}
	}()
	_, err = io.Copy(emit, conn)
	return err
}

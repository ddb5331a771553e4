package ports

import (
	"cmp"
	"context"
	"io"
	"slices"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/host"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/placement"
)

// recheckEvery is how long a visitor's connection may outlast the preview that admitted it.
const recheckEvery = 500 * time.Millisecond

// DialInput names a port. If Visitor is set, the port must have a preview that admits that visitor.
type DialInput struct {
	Port    int
	Visitor *sandbox.Visitor
}

// dial carries a TCP connection. The body goes to the guest, and what the guest sends comes back as data.
var dial = op.Define(
	op.Traits{Name: "port.dial", Scope: auth.Run, Interactive: true, Retry: op.RetryUntilStarted},
	op.Steps[DialInput, op.None]{
		Audit: func(in DialInput) op.Audit {
			event := auditPort(in.Port)
			event.Skip = in.Visitor != nil
			return event
		},
		// The visitor is checked before the wake, so that a stranger cannot wake a sandbox.
		Owned: func(_ context.Context, s *host.Owned, call *op.Call[DialInput, op.None]) error {
			return cmp.Or(call.In.admit(s.Record()), op.ErrNeedsWaking)
		},
		Awake: carryConnection,
	},
)

func (in DialInput) admit(record *placement.Record) error {
	v := in.Visitor
	if v == nil || v.Admitted && record.ID == v.SandboxID {
		return nil
	}
	i := slices.IndexFunc(record.Ports, func(p sandbox.Exposed) bool { return p.Port == in.Port })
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

// carryConnection returns when the guest ends the connection, or when the visitor is no longer admitted.
func carryConnection(ctx context.Context, s *host.Awake, call *op.Call[DialInput, op.None]) error {
	toCaller := op.WriterFunc(host.WhileOwner(ctx, s, func(data []byte) error {
		_, err := call.Write(data)
		return err
	}))
	ctx, release := s.UntilStop(ctx)
	defer release()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	conn, err := s.Machine.Dial(ctx, call.In.Port)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := call.Start(); err != nil {
		return err
	}
	if call.In.Visitor != nil {
		go sandbox.Every(ctx, recheckEvery, func() {
			if err := call.In.admit(s.Record()); err != nil {
				cancel(err)
			}
		})
	}
	go func() {
		if _, err := io.Copy(conn, call.Body); err == nil {
			conn.CloseWrite()
		}
	}()
	_, err = io.Copy(toCaller, conn)
	return err
}

// A Conn is a connection to a port in a sandbox, whichever node owns that sandbox.
type Conn struct {
	in     *io.PipeReader
	out    *io.PipeWriter
	cancel context.CancelFunc
}

// Dial opens a connection, which lasts until it is closed or ctx ends.
func Dial(ctx context.Context, to op.Target, want DialInput) (*Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	body, out := io.Pipe()
	in, fromGuest := io.Pipe()
	context.AfterFunc(ctx, func() {
		fromGuest.CloseWithError(context.Cause(ctx))
		body.Close()
	})
	connected := make(chan error, 2)
	streams := op.Streams[op.None]{
		Body:   body,
		Duplex: true,
		Started: func() error {
			connected <- nil
			return nil
		},
		Data: op.WriterFunc(func(data []byte) error {
			if _, err := fromGuest.Write(data); err != nil {
				return context.Canceled
			}
			return nil
		}),
	}
	go func() {
		defer cancel()
		_, err := dial.Stream(ctx, to, want, streams)
		fromGuest.CloseWithError(err)
		connected <- err
	}()
	if err := <-connected; err != nil {
		return nil, err
	}
	return &Conn{in, out, cancel}, nil
}

func (c *Conn) Read(p []byte) (int, error)  { return c.in.Read(p) }
func (c *Conn) Write(p []byte) (int, error) { return c.out.Write(p) }

// CloseWrite ends what is sent to the guest. The guest's data can still be read.
func (c *Conn) CloseWrite() error { return c.out.Close() }

// Close ends both directions.
func (c *Conn) Close() error {
	c.cancel()
	return nil
}

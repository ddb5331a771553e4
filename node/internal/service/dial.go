package service

import (
	"context"
	"io"

	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// A Conn is a connection to a port in a sandbox, on whichever node.
type Conn struct {
	in     *io.PipeReader
	out    *io.PipeWriter
	cancel context.CancelFunc
}

// Dial carries out a request of that kind. The connection lasts until ctx ends, at most.
func (s *Service) Dial(ctx context.Context, c Caller, r op.Request) (*Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	body, out := io.Pipe()
	in, fromGuest := io.Pipe()
	connected := make(chan error, 2)
	context.AfterFunc(ctx, func() {
		fromGuest.CloseWithError(context.Cause(ctx))
		body.Close()
	})
	go func() {
		defer cancel()
		r.Duplex = true
		err := s.Do(ctx, c, r, body, func(e op.Event) (err error) {
			if e.Started {
				connected <- nil
			} else if _, err = fromGuest.Write(e.Data); err != nil {
				err = context.Canceled
			}
			return err
		})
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

// CloseWrite ends what is sent, and leaves what comes back.
func (c *Conn) CloseWrite() error { return c.out.Close() }

func (c *Conn) Close() error {
	c.cancel()
	return nil
}

package vms

import (
	"context"
	"io"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

// A Conn is a TCP connection with a program in a guest. A snapshot breaks it.
type Conn struct {
	m      *Machine
	ctx    context.Context
	stream *channel.Stream
	unread []byte
	ended  bool
}

// Dial connects, until ctx ends. It boots a guest only for an application, since nothing else would listen there.
func (m *Machine) Dial(ctx context.Context, port int) (*Conn, error) {
	l, err := m.ensure(ctx, m.application().Start != nil)
	if err == errNoProcesses {
		return nil, sandbox.PortClosed.Errorf("the sandbox has no processes, so nothing listens on port %d", port)
	}
	if err != nil {
		return nil, err
	}
	return m.dial(ctx, l, port)
}

func (m *Machine) dial(ctx context.Context, l *life, port int) (*Conn, error) {
	for {
		var g *guest
		if err := m.brief(l, func(now *guest) error {
			g = now
			return nil
		}); err != nil {
			return nil, err
		}
		session := g.session.Load()
		stream, err := channel.Dial.Open(ctx, session, port)
		if err != nil {
			return nil, err
		}
		if err = stream.Receive(&channel.Nothing{}); err == nil {
			return &Conn{m: m, ctx: ctx, stream: stream}, nil
		}
		stream.Close(nil)
		if err != channel.ErrParked {
			return nil, g.explainFailure(session, channel.UnexpectedEnd(err))
		}
	}
}

var errReset = sandbox.Interrupted.Errorf("the connection to the sandbox was reset")

func (c *Conn) Read(p []byte) (int, error) {
	if len(c.unread) == 0 && !c.ended {
		var data []byte
		if c.stream.Receive(&data) != nil || c.m.confirmSynced(c.ctx) != nil {
			return 0, errReset
		}
		c.unread = data
		c.ended = len(data) == 0
	}
	if c.ended {
		return 0, io.EOF
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

func (c *Conn) Write(p []byte) (done int, _ error) {
	for done < len(p) {
		part := p[done:min(len(p), done+sandbox.BlockSize)]
		if c.stream.Send(part) != nil {
			return done, errReset
		}
		done += len(part)
	}
	return done, nil
}

// CloseWrite ends what is sent, and leaves what comes back.
func (c *Conn) CloseWrite() error { return c.stream.Send([]byte{}) }

func (c *Conn) Close() error {
	c.stream.Close(nil)
	return nil
}

package vms

import (
	"context"
	"io"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

// Network makes connections into a machine. The egress type handles the connections that come out.
type Network struct{ machine *Machine }

// Dial connects to a TCP port in the guest. The connection lasts until ctx ends. Dial boots a guest only if the
// template has an application, because nothing else would listen in a new guest.
func (n *Network) Dial(ctx context.Context, port int) (*Conn, error) {
	agent, err := n.machine.connect(ctx, n.machine.opts.modeForApplication())
	if err == errNoProcesses {
		return nil, sandbox.PortClosed.Errorf("the sandbox has no processes, so nothing listens on port %d", port)
	}
	if err != nil {
		return nil, err
	}
	return agent.dial(ctx, port)
}

// A Conn is a TCP connection with a program in a guest. Saving the guest resets the connection.
type Conn struct {
	ctx    context.Context
	stream *channel.Stream
	// confirmSynced is called before the guest's bytes are passed on; see machineStore.confirmSynced.
	confirmSynced func(context.Context) error
	unread        []byte
	ended         bool
}

var errReset = sandbox.Interrupted.Errorf("the connection to the sandbox was reset")

func (c *Conn) Read(p []byte) (int, error) {
	if len(c.unread) == 0 && !c.ended {
		var data []byte
		if c.stream.Receive(&data) != nil || c.confirmSynced(c.ctx) != nil {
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

// CloseWrite closes the sending direction. Reads still work.
func (c *Conn) CloseWrite() error { return c.stream.Send([]byte{}) }

func (c *Conn) Close() error {
	c.stream.Close(nil)
	return nil
}

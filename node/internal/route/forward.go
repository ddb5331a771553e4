package route

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// On the request service a node sends a call, and then pieces. The owner answers with
// replies, the last of which has End.
const service = "request"

type call struct {
	Request op.Request `json:"request"`
	Head    []byte     `json:"head,omitempty"`
	// More says that the rest of the body follows, once the owner wants it.
	More bool `json:"more,omitempty"`
}

type piece struct {
	Data []byte `json:"data,omitempty"`
	// End ends the body, with Err if that failed. Err alone cancels the request.
	End bool           `json:"end,omitempty"`
	Err *sandbox.Error `json:"err,omitempty"`
}

type reply struct {
	Event    *op.Event      `json:"event,omitempty"`
	WantBody bool           `json:"wantBody,omitempty"`
	End      bool           `json:"end,omitempty"`
	Err      *sandbox.Error `json:"err,omitempty"`
}

// cancelGrace is how long an owner has to answer a request that was cancelled.
const cancelGrace = 2 * time.Second

var errNoAnswer = errors.New("the owner did not answer")

// An owner is another node, as one request sees it.
type owner struct {
	Mesh *mesh.Mesh
	Node string
	// Tenure ends when that node has lost its lease, and InTouch when this one can no
	// longer learn of that.
	Tenure, InTouch context.Context
}

// forward has the owner carry out a request.
func (o owner) forward(ctx context.Context, r op.Request, b *body, emit op.Emit) error {
	c := call{Request: r}
	if b != nil {
		if !r.Duplex {
			if err := b.fill(); err != nil {
				return err
			}
		}
		c.Head = b.head
		c.More = b.rest != nil
		b.sent = b.rest == nil
	}
	wire, cut := context.WithCancel(o.Tenure)
	defer cut()
	unhook := context.AfterFunc(ctx, cut)
	s, err := o.Mesh.Open(wire, o.Node, mesh.Requests, service)
	unhook()
	if err != nil {
		return noAnswer(ctx, err)
	}
	defer s.Close()
	return (&caller{s: s, cut: cut}).exchange(ctx, o.InTouch, c, b, emit)
}

// noAnswer is the error of a broken stream, unless the caller's own end broke it.
func noAnswer(ctx context.Context, err error) error {
	return cmp.Or(context.Cause(ctx), errors.Join(errNoAnswer, err))
}

// A caller is the entry node's end of a forwarded request.
type caller struct {
	s       *mesh.Stream
	cut     context.CancelFunc
	sending sync.Mutex
}

func (c *caller) send(message any) error {
	c.sending.Lock()
	defer c.sending.Unlock()
	return c.s.Send(message)
}

func (c *caller) exchange(ctx, touch context.Context, first call, b *body, emit op.Emit) error {
	c.sending.Lock()
	defer context.AfterFunc(ctx, func() { c.cancel(context.Cause(ctx)) })()
	defer context.AfterFunc(touch, c.cutIfSilent)()
	c.s.Send(first) // a failure shows in the answer
	c.sending.Unlock()

	var pumped chan struct{}
	defer func() {
		c.cut()
		if pumped != nil {
			b.await(pumped)
		}
	}()
	for {
		var next reply
		if err := c.s.Receive(&next); err != nil {
			return noAnswer(ctx, err)
		}
		switch {
		case next.End && next.Err != nil:
			return next.Err
		case next.End:
			return nil
		case next.WantBody && first.More:
			first.More = false
			b.spent = true
			pumped = make(chan struct{})
			go func() {
				defer close(pumped)
				c.pump(b)
			}()
		case next.Event != nil:
			if err := emit(*next.Event); err != nil {
				return err
			}
		}
	}
}

// cancel tells the owner why, so that it answers as it would a caller of its own.
func (c *caller) cancel(cause error) {
	why, worthTelling := errors.AsType[*sandbox.Error](cause)
	if !worthTelling {
		c.cut()
		return
	}
	time.AfterFunc(cancelGrace, c.cut)
	c.send(piece{Err: why})
}

func (c *caller) cutIfSilent() {
	for c.s.Context().Err() == nil && !c.s.Silent() {
		time.Sleep(100 * time.Millisecond)
	}
	c.cut()
}

func (c *caller) pump(b *body) {
	buffer := make([]byte, 128<<10)
	for {
		n, err := b.rest.Read(buffer)
		next := piece{Data: buffer[:n], End: err != nil}
		if err != nil && err != io.EOF {
			next.Err = sandbox.Public(err)
		} else if next.End && c.s.Context().Err() == nil {
			b.sent = true
		}
		if c.send(next) != nil || next.End {
			return
		}
	}
}

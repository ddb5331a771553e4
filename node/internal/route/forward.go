package route

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/codec"
	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// service is the mesh service that carries forwarded requests. The entry node sends one call, and then bodyParts.
// The owner sends replies, and the last reply has End.
const service = "request"

// A call is sent with an Input of type any, and received with a codec.Raw, which its operation then decodes.
type call[Input any] struct {
	Operation string      `json:"operation"`
	Input     Input       `json:"input"`
	Envelope  op.Envelope `json:"envelope"`
	Head      []byte      `json:"head,omitempty"`
	// More says that the rest of the body follows, once the owner wants it.
	More bool `json:"more,omitempty"`
}

type bodyPart struct {
	Data []byte `json:"data,omitempty"`
	// End ends the body, with Err if reading the body failed. Err alone cancels the request.
	End bool           `json:"end,omitempty"`
	Err *sandbox.Error `json:"err,omitempty"`
}

// A reply is sent with an Answer of type any, and received with a codec.Raw.
type reply[Answer any] struct {
	Event *op.Event `json:"event,omitempty"`
	// HasAnswer says that Answer is the Event's. An empty list is an answer too.
	HasAnswer bool   `json:"hasAnswer,omitempty"`
	Answer    Answer `json:"answer"`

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
	// Lease ends when the owner has lost its lease.
	Lease context.Context
	// Quorum ends when this node has lost its quorum, and so can no longer learn that the owner has lost its lease.
	Quorum context.Context
}

// forward has the owner carry out a request.
func (o owner) forward(ctx context.Context, r op.Request, b *body, emit op.Emit) error {
	c := call[any]{Operation: r.Op.Name, Input: r.Input, Envelope: r.Envelope}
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
	wire, cut := context.WithCancel(o.Lease)
	defer cut()
	unhook := context.AfterFunc(ctx, cut)
	s, err := o.Mesh.Open(wire, o.Node, mesh.Requests, service)
	unhook()
	if err != nil {
		return noAnswer(ctx, err)
	}
	defer s.Close()
	return (&caller{operation: r.Op, s: s, cut: cut}).exchange(ctx, o.Quorum, c, b, emit)
}

// noAnswer is the error of a broken stream, unless the caller's own end broke it.
func noAnswer(ctx context.Context, err error) error {
	return cmp.Or(context.Cause(ctx), errors.Join(errNoAnswer, err))
}

// A caller is the entry node's end of a forwarded request.
type caller struct {
	operation *op.Operation
	s         *mesh.Stream
	cut       context.CancelFunc
	sending   sync.Mutex
}

func (c *caller) send(message any) error {
	c.sending.Lock()
	defer c.sending.Unlock()
	return c.s.Send(message)
}

// exchange sends the call, and delivers the owner's replies until the last. It holds c.sending from the start, so that
// a cancellation cannot overtake the call.
func (c *caller) exchange(ctx, quorum context.Context, first call[any], b *body, emit op.Emit) error {
	c.sending.Lock()
	defer context.AfterFunc(ctx, func() { c.cancel(context.Cause(ctx)) })()
	defer context.AfterFunc(quorum, c.cutIfSilent)()
	c.s.Send(first) // If this fails, Receive fails too.
	c.sending.Unlock()

	var pumped chan struct{}
	defer func() {
		c.cut()
		if pumped != nil {
			b.await(pumped)
		}
	}()
	for {
		var next reply[codec.Raw]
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
			if err := c.deliver(next, emit); err != nil {
				return err
			}
		}
	}
}

func (c *caller) deliver(next reply[codec.Raw], emit op.Emit) (err error) {
	if next.HasAnswer {
		next.Event.Answer, err = c.operation.DecodeAnswer(next.Answer)
		if err != nil {
			return err
		}
	}
	return emit(*next.Event)
}

// cancel tells the owner why the request has ended, so that the owner answers as it would answer a local caller.
func (c *caller) cancel(cause error) {
	why, worthTelling := errors.AsType[*sandbox.Error](cause)
	if !worthTelling {
		c.cut()
		return
	}
	time.AfterFunc(cancelGrace, c.cut)
	c.send(bodyPart{Err: why})
}

// cutIfSilent ends the stream once the owner stops answering. It stands in for the owner's lease on a node that has
// lost its quorum.
func (c *caller) cutIfSilent() {
	for c.s.Context().Err() == nil && !c.s.Silent() {
		time.Sleep(100 * time.Millisecond)
	}
	c.cut()
}

// pump sends the rest of the body.
func (c *caller) pump(b *body) {
	buffer := make([]byte, 128<<10)
	for {
		n, err := b.rest.Read(buffer)
		next := bodyPart{Data: buffer[:n], End: err != nil}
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

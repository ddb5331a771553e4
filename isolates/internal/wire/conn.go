// Package wire is the RPC protocol between a node and a worker. Calls go in both directions over one socket, and each
// can be cancelled. Each side distrusts the other's bytes.
//
// The node starts a call with a scope. The worker can call back only on behalf of such a call, with Call.Back, and the
// node serves the callback with that scope. A worker can therefore reach nothing but the runs that it has been given.
package wire

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

const (
	// MaxFrame holds a whole run, even if JSON has doubled it, or a whole answer.
	MaxFrame = 48 << 20
	// maxServing is more calls than an honest peer has in progress: for each isolate, its tasks and a few more.
	maxServing = 256 * (MaxTasks + 4)
	// The connection is closed if the peer reads nothing for this long.
	writeTimeout = 20 * time.Second
)

type kind byte

const (
	kindCall kind = iota + 1
	kindReply
	kindFailure
	kindCancel
)

// A frame is this prefix, a JSON header and a raw body. Both ends are the same binary, so Version only detects a stream
// that has lost its frame boundaries.
type prefix struct {
	Version            byte
	Kind               kind
	Method             Method
	ID, Parent         uint64
	HeaderLen, BodyLen uint32
}

const version = 1

// A Message is a call's arguments, or its answer.
type Message struct {
	Header json.RawMessage
	Body   []byte
}

// With makes a Message. It panics if the header cannot be encoded as JSON.
func With(header any, body []byte) Message {
	encoded, err := json.Marshal(header)
	if err != nil {
		panic(err)
	}
	return Message{encoded, body}
}

// A Conn is one end of the channel.
type Conn struct {
	conn    net.Conn
	writing sync.Mutex

	mu      sync.Mutex
	lastID  uint64
	waiting map[uint64]*Pending
	serving map[uint64]context.CancelFunc
	err     error
}

// NewConn wraps a socket. Nothing is read until Serve.
func NewConn(conn net.Conn) *Conn {
	return &Conn{conn: conn, waiting: map[uint64]*Pending{}, serving: map[uint64]context.CancelFunc{}}
}

// Close ends the channel, and so Serve.
func (c *Conn) Close() error { return c.conn.Close() }

func (c *Conn) send(p prefix, m Message) {
	p.Version = version
	p.HeaderLen = uint32(len(m.Header))
	p.BodyLen = uint32(len(m.Body))
	head, _ := binary.Append(nil, binary.LittleEndian, &p)
	c.writing.Lock()
	defer c.writing.Unlock()
	c.conn.SetWriteDeadline(time.Now().Add(writeTimeout))
	if _, err := (&net.Buffers{head, m.Header, m.Body}).WriteTo(c.conn); err != nil {
		c.conn.Close()
	}
}

// A Pending call has its answer once Done is closed.
type Pending struct {
	Done   chan struct{}
	Answer Message
	Err    error

	c  *Conn
	id uint64
	// scope is given to each call that the peer makes on behalf of this call.
	scope any
}

// Start makes a call. The peer may call back on its behalf, and those calls
// arrive with scope.
func (c *Conn) Start(method Method, m Message, scope any) *Pending {
	return c.start(method, 0, m, scope)
}

func (c *Conn) start(method Method, parent uint64, m Message, scope any) *Pending {
	c.mu.Lock()
	c.lastID++
	p := &Pending{Done: make(chan struct{}), c: c, id: c.lastID, scope: scope, Err: c.err}
	if len(m.Header)+len(m.Body) > MaxFrame {
		p.Err = sandbox.TooLarge.Errorf("the message is over the limit of %d MiB", MaxFrame>>20)
	}
	if p.Err != nil {
		c.mu.Unlock()
		close(p.Done)
		return p
	}
	c.waiting[p.id] = p
	c.mu.Unlock()
	c.send(prefix{Kind: kindCall, Method: method, ID: p.id, Parent: parent}, m)
	return p
}

// Cancel asks the peer to answer soon.
func (p *Pending) Cancel() { p.c.send(prefix{Kind: kindCancel, ID: p.id}, Message{}) }

// Wait returns the answer, or cancels the call when ctx ends.
func (p *Pending) Wait(ctx context.Context) (Message, error) {
	select {
	case <-p.Done:
		return p.Answer, p.Err
	case <-ctx.Done():
		go p.Cancel()
		return Message{}, context.Cause(ctx)
	}
}

// A Call is a request from the peer. It must be answered once.
type Call struct {
	Message
	Method Method
	// Scope is the scope of our own unanswered call on whose behalf the peer makes this call. It is nil if the peer
	// named no such call.
	Scope any

	c  *Conn
	id uint64
}

// Back calls the peer on this call's behalf.
func (call *Call) Back(ctx context.Context, method Method, m Message) (Message, error) {
	return call.c.start(method, call.id, m, nil).Wait(ctx)
}

// Reply answers with m, or with err if that is not nil.
func (call *Call) Reply(m Message, err error) {
	call.c.mu.Lock()
	cancel := call.c.serving[call.id]
	delete(call.c.serving, call.id)
	call.c.mu.Unlock()
	if err != nil {
		call.c.send(prefix{Kind: kindFailure, ID: call.id}, With(sandbox.Public(err), nil))
	} else {
		call.c.send(prefix{Kind: kindReply, ID: call.id}, m)
	}
	if cancel != nil {
		cancel()
	}
}

// ErrClosed fails the calls that were waiting when the channel ended.
var ErrClosed = errors.New("the channel closed")

// Serve reads until the channel ends, and handles each call in a goroutine whose
// context ends if the peer cancels it.
func (c *Conn) Serve(handle func(context.Context, *Call)) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var err error
	for r := bufio.NewReaderSize(c.conn, 16<<10); err == nil; {
		err = c.receive(ctx, r, handle)
	}
	c.conn.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.err = ErrClosed
	for _, p := range c.waiting {
		p.Err = ErrClosed
		close(p.Done)
	}
	clear(c.waiting)
	return err
}

func (c *Conn) receive(ctx context.Context, r io.Reader, handle func(context.Context, *Call)) error {
	var p prefix
	if err := binary.Read(r, binary.LittleEndian, &p); err != nil {
		return err
	}
	size := int64(p.HeaderLen) + int64(p.BodyLen)
	if p.Version != version || size > MaxFrame {
		return fmt.Errorf("a frame of version %d and %d bytes", p.Version, size)
	}
	data := make([]byte, size)
	if _, err := io.ReadFull(r, data); err != nil {
		return err
	}
	m := Message{Header: data[:p.HeaderLen:p.HeaderLen], Body: data[p.HeaderLen:]}

	c.mu.Lock()
	defer c.mu.Unlock()
	switch p.Kind {
	case kindCall:
		if c.serving[p.ID] != nil || len(c.serving) >= maxServing {
			return errors.New("too many calls at once, or two with one ID")
		}
		call := &Call{Message: m, Method: p.Method, c: c, id: p.ID}
		if parent := c.waiting[p.Parent]; parent != nil {
			call.Scope = parent.scope
		}
		ctx, c.serving[p.ID] = context.WithCancel(ctx)
		go handle(ctx, call)
	case kindCancel:
		if cancel := c.serving[p.ID]; cancel != nil {
			cancel()
		}
	case kindReply, kindFailure:
		pending := c.waiting[p.ID]
		if pending == nil {
			return errors.New("an answer to no call")
		}
		delete(c.waiting, p.ID)
		pending.Answer = m
		if p.Kind == kindFailure {
			failure := &sandbox.Error{Code: sandbox.Internal}
			json.Unmarshal(m.Header, failure) // a garbled failure is still a failure
			pending.Err = failure
		}
		close(pending.Done)
	default:
		return fmt.Errorf("a frame of kind %d", p.Kind)
	}
	return nil
}

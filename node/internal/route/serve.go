package route

import (
	"bytes"
	"context"
	"io"
	"sync"

	"github.com/sandbar-edge/sandbar/internal/codec"
	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// serve carries out the requests that other nodes forward. It never forwards a request again.
func serve(m *mesh.Mesh, local op.Doer) {
	m.Handle(service, func(wire context.Context, s *mesh.Stream) {
		m.Finish(s, func() {
			var c call[codec.Raw]
			if s.Receive(&c) != nil {
				s.Close()
				return
			}
			ctx, cancel := context.WithCancelCause(context.Background())
			defer cancel(nil)
			defer context.AfterFunc(wire, func() { cancel(context.Canceled) })()

			e := &executor{s: s}
			e.rest, e.feed = io.Pipe()
			defer e.rest.Close()
			go e.receive(cancel)
			err := e.execute(ctx, local, c)
			e.send(reply[any]{End: true, Err: m.Public(ctx, service, err)})
		})
	})
}

// An executor is the owner's end of a forwarded request.
type executor struct {
	s           *mesh.Stream
	manyAnswers bool
	sending     sync.Mutex

	// The rest of the body is asked for once, written to feed as it arrives, and read from rest.
	asked sync.Once
	rest  *io.PipeReader
	feed  *io.PipeWriter
}

func (e *executor) execute(ctx context.Context, local op.Doer, c call[codec.Raw]) error {
	operation, err := op.Find(c.Operation)
	if err != nil {
		return err
	}
	input, err := operation.DecodeInput(c.Input)
	if err != nil {
		return err
	}
	e.manyAnswers = operation.ManyAnswers
	var body io.Reader = bytes.NewReader(c.Head)
	if c.More {
		body = io.MultiReader(body, e)
	}
	return local.Do(ctx, op.Request{Op: operation, Input: input, Envelope: c.Envelope}, body, e.emit)
}

func (e *executor) send(r reply[any]) error {
	e.sending.Lock()
	defer e.sending.Unlock()
	if e.s.Send(r) != nil {
		return context.Canceled // The caller has left.
	}
	return nil
}

// emit holds a single answer back, so that it shares a packet with the data or the end that follows at once.
func (e *executor) emit(event op.Event) error {
	r := reply[any]{Event: &event, HasAnswer: event.Answer != nil, Answer: event.Answer}
	if !r.HasAnswer || event.Started || e.manyAnswers {
		return e.send(r)
	}
	e.sending.Lock()
	defer e.sending.Unlock()
	return e.s.Queue(r)
}

// Read reads the rest of the body.
func (e *executor) Read(p []byte) (int, error) {
	e.asked.Do(func() { e.send(reply[any]{WantBody: true}) })
	return e.rest.Read(p)
}

// receive feeds the body from the stream, and cancels the request if the entry node asks for that.
func (e *executor) receive(cancel context.CancelCauseFunc) {
	for {
		var next bodyPart
		if e.s.Receive(&next) != nil {
			e.feed.CloseWithError(context.Canceled)
			return
		}
		if len(next.Data) > 0 {
			e.feed.Write(next.Data)
		}
		switch {
		case next.Err != nil:
			e.feed.CloseWithError(next.Err)
			if !next.End {
				cancel(next.Err)
			}
		case next.End:
			e.feed.Close()
		}
	}
}

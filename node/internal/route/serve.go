package route

import (
	"bytes"
	"context"
	"io"
	"sync"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// serve carries out the requests that other nodes forward. It never forwards one again.
func serve(m *mesh.Mesh, local op.Doer) {
	m.Handle(service, func(wire context.Context, s *mesh.Stream) {
		m.Finish(s, func() {
			var c call
			if s.Receive(&c) != nil {
				s.Close()
				return
			}
			ctx, cancel := context.WithCancelCause(context.Background())
			defer cancel(nil)
			defer context.AfterFunc(wire, func() { cancel(context.Canceled) })()
			e := &executor{s: s}
			var content io.Reader = bytes.NewReader(c.Head)
			e.rest, e.feed = io.Pipe()
			defer e.rest.Close()
			if c.More {
				content = io.MultiReader(content, e)
			}
			go e.receive(cancel)
			err := local.Do(ctx, c.Request, content, e.emit)
			e.send(reply{End: true, Err: m.Public(ctx, service, err)}, true)
		})
	})
}

// An executor is the owner's end of a forwarded request.
type executor struct {
	s       *mesh.Stream
	sending sync.Mutex
	asked   sync.Once
	rest    *io.PipeReader
	feed    *io.PipeWriter
}

func (e *executor) send(r reply, now bool) error {
	e.sending.Lock()
	defer e.sending.Unlock()
	if !now {
		return e.s.Queue(r)
	}
	if e.s.Send(r) != nil {
		return context.Canceled // the caller has left
	}
	return nil
}

// emit lets an event that the end soon follows share its packet.
func (e *executor) emit(event op.Event) error {
	return e.send(
		reply{Event: &event},
		event.Started || event.Output != nil || event.Call != nil || event.Change != nil || event.Log != nil ||
			event.Data != nil ||
			event.Frames != nil,
	)
}

// Read reads the rest of the body.
func (e *executor) Read(p []byte) (int, error) {
	e.asked.Do(func() { e.send(reply{WantBody: true}, true) })
	return e.rest.Read(p)
}

func (e *executor) receive(cancel context.CancelCauseFunc) {
	for {
		var next piece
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

package rest

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/pace"
)

// An exchange is a request whose handler writes its own response.
type exchange struct {
	ctx     context.Context
	w       http.ResponseWriter
	r       *http.Request
	control *http.ResponseController
	started bool
	events  *eventStream // nil until the answer has started as one
	closed  atomic.Bool
}

// raw answers with serve. Its error is a problem if nothing has been sent, and
// otherwise breaks the connection, so that a part is never taken for the whole.
func raw(serve func(*exchange) error) (*huma.StreamResponse, error) {
	return &huma.StreamResponse{Body: func(hc huma.Context) {
		r, w := humago.Unwrap(hc)
		x := &exchange{w: w, r: r, control: http.NewResponseController(w)}
		x.ctx = sandbox.OnWaiting(hc.Context(), func(why string) {
			if x.events != nil {
				x.events.write([]byte(": " + sandbox.WaitingComment + why + "\n\n"))
			} else if !x.started {
				sandbox.TellWaiting(hc.Context(), why)
			}
		})
		err := serve(x)
		if err != nil && x.started {
			panic(http.ErrAbortHandler)
		}
		if err != nil {
			WriteProblem(w, err)
		}
	}}, nil
}

func (x *exchange) start(status int, contentType string) {
	x.w.Header().Set("Content-Type", contentType)
	x.w.WriteHeader(status)
	x.started = true
}

func (x *exchange) wantsEvents() bool {
	return strings.Contains(x.r.Header.Get("Accept"), "text/event-stream")
}

func (x *exchange) Write(p []byte) (int, error) {
	x.control.SetWriteDeadline(time.Now().Add(pace.Stall))
	n, err := x.w.Write(p)
	if err != nil {
		err = context.Canceled // the client has left
	}
	return n, err
}

func (x *exchange) Read(p []byte) (int, error) {
	x.control.SetReadDeadline(time.Now().Add(pace.Stall))
	if x.closed.Load() {
		return 0, context.Canceled
	}
	n, err := x.r.Body.Read(p)
	if err == io.EOF {
		x.control.SetReadDeadline(time.Time{})
	} else if err != nil {
		err = sandbox.Invalid.Errorf("the body was cut off, or stalled for %v; nothing was changed", pace.Stall)
	}
	return n, err
}

// Close ends a Read that is waiting for the client.
func (x *exchange) Close() error {
	x.closed.Store(true)
	return x.control.SetReadDeadline(time.Now())
}

// An eventStream writes server-sent events, with heartbeats between them.
type eventStream struct {
	x     *exchange
	mu    sync.Mutex
	pulse *time.Timer
}

func (s *eventStream) start() error {
	s.x.w.Header().Set("Cache-Control", "no-store")
	s.x.w.Header().Set("X-Accel-Buffering", "no")
	s.x.start(http.StatusOK, "text/event-stream")
	s.x.events = s
	beat := []byte(": heartbeat\n\n")
	s.mu.Lock()
	s.pulse = time.AfterFunc(pace.Heartbeat, func() { s.write(beat) })
	s.mu.Unlock()
	return s.write(beat)
}

func (s *eventStream) send(name string, data any) error {
	event := bytes.NewBufferString("event: " + name + "\ndata: ")
	if err := encode(event, data); err != nil {
		return err
	}
	return s.write(append(event.Bytes(), '\n'))
}

func (s *eventStream) write(event []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pulse == nil {
		return nil
	}
	s.pulse.Reset(pace.Heartbeat)
	if _, err := s.x.Write(event); err != nil || s.x.control.Flush() != nil {
		return context.Canceled
	}
	return nil
}

// finish ends the stream; after a failure, with an error event. It returns the
// failure if the stream never started.
func (s *eventStream) finish(err error) error {
	if !s.x.started {
		return err
	}
	if err != nil {
		s.send("error", problemOf(err))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pulse != nil {
		s.pulse.Stop()
		s.pulse = nil
	}
	return nil
}

package rest

import (
	"context"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/door/httplimit"
)

// An Exchange is a request whose handler reads the body and writes the answer itself. Reading an Exchange reads the
// body, and writing to it writes the answer. Both fail if the client stalls.
type Exchange struct {
	Request *http.Request
	w       http.ResponseWriter
	control *http.ResponseController
	started bool
	events  *Events // This is nil until the answer has started as an event stream.
	closed  atomic.Bool
}

// Streamed is the answer of a handler that uses an Exchange.
type Streamed = huma.StreamResponse

// Stream answers a request with serve. An error from serve becomes a problem if nothing has been sent. Otherwise the
// error breaks the connection, so that the client never takes a part of the answer for the whole.
func Stream(serve func(context.Context, *Exchange) error) (*Streamed, error) {
	return &Streamed{Body: func(hc huma.Context) {
		r, w := humago.Unwrap(hc)
		x := &Exchange{w: w, Request: r, control: http.NewResponseController(w)}
		ctx := sandbox.OnWaiting(hc.Context(), func(why string) {
			if x.events != nil {
				x.events.write([]byte(": " + sandbox.WaitingComment + why + "\n\n"))
			} else if !x.started {
				sandbox.TellWaiting(hc.Context(), why)
			}
		})
		err := serve(ctx, x)
		if err != nil && x.started {
			panic(http.ErrAbortHandler)
		}
		if err != nil {
			WriteProblem(w, err)
		}
	}}, nil
}

// Upload answers a request with status 204 once take has read its body.
func Upload(take func(context.Context, *Exchange) error) (*Streamed, error) {
	return Stream(func(ctx context.Context, x *Exchange) error {
		if err := take(ctx, x); err != nil {
			return err
		}
		x.w.WriteHeader(http.StatusNoContent)
		return nil
	})
}

// Header returns the answer's headers, which may be changed until Start.
func (x *Exchange) Header() http.Header { return x.w.Header() }

// Start sends the status and the headers.
func (x *Exchange) Start(status int, contentType string) {
	x.w.Header().Set("Content-Type", contentType)
	x.w.WriteHeader(status)
	x.started = true
}

// StartUnbuffered is Start with status 200, and asks proxies to pass each part of the answer on at once.
func (x *Exchange) StartUnbuffered(contentType string) {
	x.w.Header().Set("X-Accel-Buffering", "no")
	x.Start(http.StatusOK, contentType)
}

// Started reports whether the status has been sent.
func (x *Exchange) Started() bool { return x.started }

// SendJSON sends a whole answer.
func (x *Exchange) SendJSON(body any) error {
	x.Start(http.StatusOK, JSONType)
	return Encode(x, body)
}

// Write fails with context.Canceled if the client has left.
func (x *Exchange) Write(p []byte) (int, error) {
	x.control.SetWriteDeadline(time.Now().Add(httplimit.Stall))
	n, err := x.w.Write(p)
	if err != nil {
		return n, context.Canceled
	}
	return n, nil
}

// SendNow writes a part of the answer, and flushes it.
func (x *Exchange) SendNow(p []byte) error {
	if _, err := x.Write(p); err != nil || x.control.Flush() != nil {
		return context.Canceled
	}
	return nil
}

func (x *Exchange) Read(p []byte) (int, error) {
	x.control.SetReadDeadline(time.Now().Add(httplimit.Stall))
	if x.closed.Load() {
		return 0, context.Canceled
	}
	n, err := x.Request.Body.Read(p)
	if err == io.EOF {
		x.control.SetReadDeadline(time.Time{})
	} else if err != nil {
		err = sandbox.Invalid.Errorf("the body was cut off, or stalled for %v; nothing was changed", httplimit.Stall)
	}
	return n, err
}

// Close ends a Read that is waiting for the client.
func (x *Exchange) Close() error {
	x.closed.Store(true)
	return x.control.SetReadDeadline(time.Now())
}

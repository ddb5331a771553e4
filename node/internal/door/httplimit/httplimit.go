// Package httplimit keeps a slow client or a large request from holding a node's memory. It serves the doors in which
// a library reads the request and writes the response.
package httplimit

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

const (
	// Stall is how long a client may send or take nothing in mid-transfer.
	Stall = 30 * time.Second
	// Heartbeat is well under the idle limits of common proxies.
	Heartbeat = 10 * time.Second
	// small is how much of a body of unknown length is read ahead, so that a short body does not reserve the limit.
	small = 64 << 10
)

// WithDeadlines gives each read of a request's body, and each write of its answer, a deadline of Stall.
func WithDeadlines(w http.ResponseWriter, r *http.Request) http.ResponseWriter {
	control := http.NewResponseController(w)
	r.Body = body{r.Body, control}
	return writer{w, control}
}

type body struct {
	io.ReadCloser
	control *http.ResponseController
}

func (b body) Read(p []byte) (int, error) {
	b.control.SetReadDeadline(time.Now().Add(Stall))
	n, err := b.ReadCloser.Read(p)
	if err == io.EOF {
		b.control.SetReadDeadline(time.Time{})
	}
	return n, err
}

type writer struct {
	http.ResponseWriter
	control *http.ResponseController
}

func (w writer) Write(p []byte) (int, error) {
	w.control.SetWriteDeadline(time.Now().Add(Stall))
	return w.ResponseWriter.Write(p)
}

func (w writer) Flush() {
	w.control.SetWriteDeadline(time.Now().Add(Stall))
	w.control.Flush()
}

// LimitBody limits a body that will be read whole, and returns the largest size that the body can have.
func LimitBody(w http.ResponseWriter, r *http.Request, limit int64) (int64, error) {
	if r.ContentLength > limit {
		return 0, sandbox.TooLarge.Errorf("the request is over the limit of %d MiB", limit>>20)
	}
	if r.ContentLength >= 0 {
		return r.ContentLength, nil
	}
	rest := http.MaxBytesReader(w, r.Body, limit)
	head, err := io.ReadAll(io.LimitReader(rest, small))
	r.Body = io.NopCloser(io.MultiReader(bytes.NewReader(head), rest))
	if err != nil {
		return 0, sandbox.Invalid.Errorf("the body was cut off, or stalled for %v", Stall)
	}
	if len(head) < small {
		return int64(len(head)), nil
	}
	return limit, nil
}

// WithHeartbeats sends a heartbeat on a stream at every interval of Heartbeat, until stop is called. The caller must
// send its own messages through the returned function, which never calls send at the same time as a heartbeat does.
func WithHeartbeats[T any](ctx context.Context, send func(T) error, heartbeat T) (_ func(T) error, stop func()) {
	var mu sync.Mutex
	var beats sync.WaitGroup
	sendLocked := func(message T) error {
		mu.Lock()
		defer mu.Unlock()
		if send(message) != nil {
			return context.Canceled // The client has left.
		}
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	beats.Go(func() { sandbox.Every(ctx, Heartbeat, func() { sendLocked(heartbeat) }) })
	return sendLocked, func() {
		cancel()
		beats.Wait()
	}
}

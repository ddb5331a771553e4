package rest

import (
	"io"
	"net/http"
	"sync/atomic"
	"time"
)

// Some clients send all of a body before they look for an answer. If the connection were closed on the rest of a
// body that has been refused, such a client would get a reset in place of the reason.
const (
	// smallBody is how much net/http discards by itself.
	smallBody = 256 << 10
	// The rest is discarded for discardFor at most, and only while some of it arrives within each discardPause.
	discardFor, discardPause = 30 * time.Second, time.Second
)

// A watchedBody knows how far it has been read.
type watchedBody struct {
	io.Reader
	begun, ended atomic.Bool
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.begun.Store(true)
	n, err := b.Reader.Read(p)
	if err != nil {
		b.ended.Store(true)
	}
	return n, err
}

// Close leaves the body to net/http.
func (*watchedBody) Close() error { return nil }

// discardingUnread lets next answer a request, and then discards the part of a large body that next has not read.
func discardingUnread(next http.Handler, w http.ResponseWriter, r *http.Request) {
	if r.ProtoMajor > 1 || r.ContentLength >= 0 && r.ContentLength < smallBody { // HTTP/2 resets only the stream.
		next.ServeHTTP(w, r)
		return
	}
	body := &watchedBody{Reader: r.Body}
	r.Body = body
	next.ServeHTTP(w, r)
	neverSent := r.Header.Get("Expect") != "" && !body.begun.Load()
	connection := http.NewResponseController(w)
	if body.ended.Load() || neverSent || connection.Flush() != nil {
		return
	}
	buffer := make([]byte, 64<<10)
	for end := time.Now().Add(discardFor); !body.ended.Load() && time.Now().Before(end); {
		connection.SetReadDeadline(time.Now().Add(discardPause))
		body.Read(buffer)
	}
}

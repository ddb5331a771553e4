package egress

import (
	"bufio"
	"compress/gzip"
	"compress/zlib"
	"context"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// decode decompresses a response's body. It returns false if it does not know the content coding.
func decode(response *http.Response) bool {
	var open func(io.Reader) (io.Reader, error)
	switch strings.ToLower(strings.Join(response.Header["Content-Encoding"], ",")) {
	case "", "identity":
		return true
	case "gzip", "x-gzip":
		open = func(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) }
	case "deflate":
		open = func(r io.Reader) (io.Reader, error) { return zlib.NewReader(r) }
	default:
		return false
	}
	body := response.Body
	response.Body = readCloser{lazyReader(sync.OnceValues(func() (io.Reader, error) { return open(body) })), body}
	response.ContentLength = -1
	response.Header.Del("Content-Encoding")
	response.Header.Del("Content-Length")
	return true
}

// A lazyReader opens its source on the first Read, so that creating it never waits for the network.
type lazyReader func() (io.Reader, error)

func (d lazyReader) Read(p []byte) (int, error) {
	r, err := d()
	if err != nil {
		return 0, err
	}
	return r.Read(p)
}

type readCloser struct {
	io.Reader
	io.Closer
}

// maskResponse hides the added credentials wherever the response repeats them. It also makes the flow end when the
// response's body is closed.
func (x *exchange) maskResponse(response *http.Response) error {
	socket, upgraded := response.Body.(io.ReadWriteCloser)
	masks := len(x.hidden) > 0
	if upgraded && (!x.upgrades() || !strings.EqualFold(response.Header.Get("Upgrade"), "websocket")) ||
		masks && !upgraded && response.Body != http.NoBody && !decode(response) {
		response.Body.Close()
		return sandbox.Unreachable.Errorf(
			"%v failed: the answer has a protocol or a Content-Encoding that was not asked for, "+
				"and the gate cannot read it",
			x.target,
		)
	}
	b := &answerBody{Reader: response.Body, source: response.Body, x: x, response: response}
	if masks {
		x.hidden.Header(response.Header)
		x.hidden.Header(response.Trailer)
		response.Status, b.Reader = x.hidden.Text(response.Status), x.hidden.Reader(response.Body)
		if upgraded {
			b.Reader = x.hidden.Frames(bufio.NewReader(socket))
		}
	}
	response.Body = b
	if upgraded {
		// After an upgrade, the transport no longer closes the connection when the request's context ends.
		context.AfterFunc(x.ctx, func() { socket.Close() })
		response.Body = struct {
			*answerBody
			io.Writer
		}{b, socket}
	}
	return nil
}

type answerBody struct {
	io.Reader
	source   io.Closer
	x        *exchange
	response *http.Response
}

func (b *answerBody) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if err == io.EOF {
		b.x.hidden.Header(b.response.Trailer)
	} else if err != nil {
		clear(b.response.Trailer)
		err = b.x.failure(err)
	}
	return n, err
}

func (b *answerBody) Close() error {
	defer b.x.cancel(nil)
	return b.source.Close()
}

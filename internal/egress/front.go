package egress

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbar-edge/sandbar/internal/egress/policy"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// The front is the HTTP server that guests' connections are handed to, and its own listener.
type front struct {
	server *http.Server
	conns  chan net.Conn
	closed context.Context
	stop   context.CancelFunc
}

// A link is a guest's connection whose requests the gate takes.
type link struct {
	net.Conn
	client     *Client
	target     policy.Target
	serverName string
	scheme     string
	// refusal, if set, is the answer to every request.
	refusal error
	served  atomic.Bool
}

type linkKey struct{}

// What goes wrong with a guest's connection is the guest's to hear, and not the node's log's.
var silent = log.New(io.Discard, "", 0)

func newFront() *front {
	f := &front{conns: make(chan net.Conn)}
	f.closed, f.stop = context.WithCancel(context.Background())
	f.server = &http.Server{
		Handler: http.HandlerFunc(forward), ErrorLog: silent, DisableGeneralOptionsHandler: true,
		ReadHeaderTimeout: time.Minute, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 256 << 10,
		HTTP2: &http.HTTP2Config{MaxConcurrentStreams: 100},
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			if secured, ok := conn.(*tls.Conn); ok {
				conn = secured.NetConn()
			}
			return context.WithValue(ctx, linkKey{}, conn.(*link))
		},
	}
	go f.server.Serve(f)
	return f
}

func (f *front) Accept() (net.Conn, error) {
	select {
	case conn := <-f.conns:
		return conn, nil
	case <-f.closed.Done():
		return nil, net.ErrClosed
	}
}

func (f *front) Addr() net.Addr { return &net.TCPAddr{} }
func (f *front) Close() error {
	f.stop()
	return nil
}
func (f *front) close() {
	f.stop()
	f.server.Close()
}

// serve returns when the connection has ended, and reports whether it had any request.
func (l *link) serve(ctx context.Context, conn io.Writer, o opening, doomed bool) bool {
	// The server needs deadlines, which a pipe has.
	ours, theirs := net.Pipe()
	defer ours.Close()
	defer context.AfterFunc(ctx, func() { ours.Close() })()
	l.Conn = theirs
	l.scheme = "http"
	var accepted net.Conn = l
	if o.tls {
		config := &tls.Config{
			NextProtos:             []string{"h2", "http/1.1"},
			SessionTicketsDisabled: true,
			GetCertificate:         l.certificate,
		}
		if doomed || l.refusal != nil { // HTTP/1 has a status line for the reason, which is all that some programs show
			config.NextProtos = []string{"http/1.1"}
		}
		l.scheme, accepted = "https", tls.Server(l, config)
	}
	select {
	case l.client.gate.front.conns <- accepted:
	case <-l.client.gate.front.closed.Done():
		return false
	}
	go func() {
		io.Copy(ours, o.rest)
		ours.Close()
	}()
	io.Copy(conn, ours)
	return l.served.Load()
}

func (l *link) certificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	authority, err := l.client.ownAuthority(hello.Context())
	if err != nil {
		return nil, err
	}
	return authority.Leaf(cmp.Or(hello.ServerName, l.target.Host))
}

var buffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

type bufferPool struct{}

func (bufferPool) Get() []byte  { return buffers.Get().(*[32 << 10]byte)[:] }
func (bufferPool) Put(b []byte) { buffers.Put((*[32 << 10]byte)(b)) }

// forward sends a request to where its connection was made to, whatever its own URL says.
func forward(w http.ResponseWriter, r *http.Request) {
	l := r.Context().Value(linkKey{}).(*link)
	l.served.Store(true)
	if l.refusal != nil {
		explain(w, r, l.refusal)
		return
	}
	http.NewResponseController(w).EnableFullDuplex()
	w.Header()["Content-Type"] = nil // or else one would be guessed
	(&httputil.ReverseProxy{
		Rewrite: func(p *httputil.ProxyRequest) {
			u := p.Out.URL
			u.Scheme, u.Host, u.RawQuery = l.scheme, net.JoinHostPort(l.target.Host, strconv.Itoa(int(l.target.Port))),
				p.In.URL.RawQuery
			u.Host = strings.TrimSuffix(u.Host, map[string]string{"http": ":80", "https": ":443"}[l.scheme])
		},
		Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
			return l.client.send(r, l.serverName)
		}),
		FlushInterval: time.Millisecond, BufferPool: bufferPool{}, ErrorHandler: explain, ErrorLog: silent,
	}).ServeHTTP(w, r)
}

// explain answers in the upstream's place.
func explain(w http.ResponseWriter, _ *http.Request, err error) {
	e := sandbox.Public(err)
	status := cmp.Or(
		map[sandbox.Code]int{sandbox.PolicyDenied: 403, sandbox.Invalid: 400, sandbox.TooLarge: 413,
			sandbox.Overloaded: 429}[e.Code],
		502,
	)
	text := "Sandbar: " + strings.Map(func(r rune) rune { return min(max(r, ' '), '~') }, e.Detail)
	if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
		defer conn.Close()
		fmt.Fprintf(
			conn,
			"HTTP/1.1 %d %s\r\nSandbar-Error: %s\r\nContent-Type: text/plain\r\nContent-Length: %d\r\nConnection: "+
				"close\r\n\r\n%[2]s\n",
			status,
			text,
			e.Code,
			len(text)+1,
		)
		return
	}
	w.Header().Set("Sandbar-Error", string(e.Code))
	http.Error(w, text, status)
}

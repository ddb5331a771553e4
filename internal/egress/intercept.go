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

// The interceptor is the HTTP server that reads the requests on guests' connections. It is also that server's listener.
type interceptor struct {
	server *http.Server
	conns  chan net.Conn
	closed context.Context
	stop   context.CancelFunc
}

// An interceptedConn is a guest's connection whose requests the gate reads and forwards one by one.
type interceptedConn struct {
	net.Conn
	client     *Client
	target     policy.Target
	serverName string
	scheme     string
	// refusal, if set, is the answer to every request.
	refusal error
	served  atomic.Bool
}

type interceptedConnKey struct{}

// silent discards the HTTP server's log. The guest sees the errors of its own connection, and must not fill the node's
// log.
var silent = log.New(io.Discard, "", 0)

func newInterceptor() *interceptor {
	f := &interceptor{conns: make(chan net.Conn)}
	f.closed, f.stop = context.WithCancel(context.Background())
	f.server = &http.Server{
		Handler: http.HandlerFunc(forward), ErrorLog: silent, DisableGeneralOptionsHandler: true,
		ReadHeaderTimeout: time.Minute, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 256 << 10,
		HTTP2: &http.HTTP2Config{MaxConcurrentStreams: 100},
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			if secured, ok := conn.(*tls.Conn); ok {
				conn = secured.NetConn()
			}
			return context.WithValue(ctx, interceptedConnKey{}, conn.(*interceptedConn))
		},
	}
	go f.server.Serve(f)
	return f
}

func (f *interceptor) Accept() (net.Conn, error) {
	select {
	case conn := <-f.conns:
		return conn, nil
	case <-f.closed.Done():
		return nil, net.ErrClosed
	}
}

func (f *interceptor) Addr() net.Addr { return &net.TCPAddr{} }
func (f *interceptor) Close() error {
	f.stop()
	return nil
}
func (f *interceptor) close() {
	f.stop()
	f.server.Close()
}

// serve hands the connection to the interceptor, and waits until it ends. It reports whether any request arrived.
func (l *interceptedConn) serve(ctx context.Context, conn io.Writer, o connPrefix, willRefuse bool) bool {
	// The HTTP server needs deadlines, which a pipe has and the guest's connection lacks.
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
		if willRefuse || l.refusal != nil {
			// HTTP/1 can give the reason for a refusal in its status line, which is all that some programs show.
			config.NextProtos = []string{"http/1.1"}
		}
		l.scheme, accepted = "https", tls.Server(l, config)
	}
	select {
	case l.client.gate.interceptor.conns <- accepted:
	case <-l.client.gate.interceptor.closed.Done():
		return false
	}
	go func() {
		io.Copy(ours, o.rest)
		ours.Close()
	}()
	io.Copy(conn, ours)
	return l.served.Load()
}

func (l *interceptedConn) certificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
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

// forward sends a request to the host to which the guest connected, whatever the request's own URL says.
func forward(w http.ResponseWriter, r *http.Request) {
	l := r.Context().Value(interceptedConnKey{}).(*interceptedConn)
	l.served.Store(true)
	if l.refusal != nil {
		writeRefusal(w, r, l.refusal)
		return
	}
	http.NewResponseController(w).EnableFullDuplex()
	// A nil value keeps net/http from guessing a content type.
	w.Header()["Content-Type"] = nil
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
		FlushInterval: time.Millisecond, BufferPool: bufferPool{}, ErrorHandler: writeRefusal, ErrorLog: silent,
	}).ServeHTTP(w, r)
}

// writeRefusal answers a request with the gate's own error.
func writeRefusal(w http.ResponseWriter, _ *http.Request, err error) {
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

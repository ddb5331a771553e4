// Package preview is the door to the servers in sandboxes. Each exposed port has a host name of its own,
// PORT-ID.DOMAIN, so nothing that a sandbox serves has the API's origin.
package preview

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/door/rest"
	"github.com/sandbar-edge/sandbar/node/internal/feature/ports"
	"github.com/sandbar-edge/sandbar/node/internal/pipeline"
)

type door struct {
	links     *ports.Links
	pipeline  *pipeline.Pipeline
	sandboxOf Lookup
}

// Door serves the requests for previews' host names, and passes the others to next.
func Door(p *pipeline.Pipeline, links *ports.Links) func(next http.Handler) http.Handler {
	d := &door{links: links, pipeline: p, sandboxOf: Remembering(p.Registry.Sandboxes.FindByPreview)}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			port, id, isPreview := links.Match(r.Host)
			if !isPreview {
				next.ServeHTTP(w, r)
				return
			}
			d.serve(w, r, port, id)
		})
	}
}

func (d *door) serve(w http.ResponseWriter, r *http.Request, port int, id string) {
	label := fmt.Sprint(port, "-", id)
	isValid := func(token string) bool { return d.links.Nonce(label, token) != "" }
	token, inQuery := takeToken(r, d.links.Scheme(), isValid)
	if inQuery {
		http.SetCookie(w, tokenCookie(r, d.links.Scheme(), token))
		// A page would otherwise keep the token in its address, and pass it on in links.
		if loadsPage(r) {
			http.Redirect(w, r, "//"+r.Host+r.URL.RequestURI(), http.StatusFound)
			return
		}
	}
	key, err := d.sandboxOf(r.Context(), id)
	if err != nil {
		rest.WriteProblem(w, err)
		return
	}
	visitor := auth.CallerOf(auth.Principal{}, r)
	visitor.ID = "preview"
	visitor.Namespace = key.Namespace
	visitor.Sandbox = key.Name
	visitor.Scopes = []string{auth.Run}
	conn, err := ports.Dial(r.Context(), d.pipeline.As(visitor).At(key.Name), ports.DialInput{
		Port:    port,
		Visitor: &sandbox.Visitor{SandboxID: id, Nonce: d.links.Nonce(label, token)},
	})
	if errors.Is(err, sandbox.SandboxNotFound) {
		err = sandbox.ErrNoPreview // That error does not reveal the sandbox's name.
	}
	if err != nil {
		rest.WriteProblem(w, err)
		return
	}
	defer conn.Close()
	Proxy(conn, d.links, d.pipeline.Log, rest.WriteProblem).ServeHTTP(w, r)
}

// Proxy sends one request over a connection. Each request has a connection of its own, so each request is
// authorised, and an idle browser keeps no sandbox awake.
func Proxy(
	conn io.ReadWriteCloser,
	links *ports.Links,
	log *slog.Logger,
	refuse func(http.ResponseWriter, error),
) *httputil.ReverseProxy {
	return &httputil.ReverseProxy{
		Transport: &http.Transport{
			DialContext:       func(context.Context, string, string) (net.Conn, error) { return untimed{conn}, nil },
			DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: 256 << 10,
		},
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme = "http"
			r.Out.URL.Host = r.In.Host
			r.Out.URL.RawQuery = r.In.URL.RawQuery
			r.SetXForwarded()
			r.Out.Header.Set("X-Forwarded-Proto", links.Scheme())
		},
		FlushInterval: -1,
		ErrorLog:      slog.NewLogLogger(log.Handler(), slog.LevelDebug),
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			const detail = "the server in the sandbox closed the connection, or does not speak HTTP: %.200v"
			refuse(w, sandbox.PortClosed.Errorf(detail, err))
		},
	}
}

// untimed is as much of a net.Conn as a Transport uses.
type untimed struct{ io.ReadWriteCloser }

func (untimed) LocalAddr() net.Addr              { return nil }
func (untimed) RemoteAddr() net.Addr             { return nil }
func (untimed) SetDeadline(time.Time) error      { return nil }
func (untimed) SetReadDeadline(time.Time) error  { return nil }
func (untimed) SetWriteDeadline(time.Time) error { return nil }

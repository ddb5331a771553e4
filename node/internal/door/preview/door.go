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
	"slices"
	"strings"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/door/rest"
	"github.com/sandbar-edge/sandbar/node/internal/feature/ports"
	"github.com/sandbar-edge/sandbar/node/internal/pipeline"
)

const tokenHeader = "Sandbar-Preview-Token"

type door struct {
	links     *ports.Links
	pipeline  *pipeline.Pipeline
	sandboxOf Lookup
}

// Door serves the requests for previews' host names, and passes the others on.
func Door(p *pipeline.Pipeline, links *ports.Links) func(next http.Handler) http.Handler {
	d := &door{links: links, pipeline: p, sandboxOf: Remembering(p.Registry.Sandboxes.FindByPreview)}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if port, id, is := links.Match(r.Host); is {
				d.serve(w, r, fmt.Sprint(port, "-", id), port, id)
			} else {
				next.ServeHTTP(w, r)
			}
		})
	}
}

// takeToken removes a request's token, wherever it is, so that the sandbox never sees it.
func (d *door) takeToken(r *http.Request, label string) (token string, inQuery bool) {
	tokens := []string{r.URL.Query().Get(ports.TokenName), r.Header.Get(tokenHeader)}
	// Previews are one site to a browser, which sends one's cookie with another's requests.
	if origin := r.Header.Get("Origin"); origin == "" || strings.EqualFold(origin, d.links.Scheme()+"://"+r.Host) {
		for _, cookie := range r.CookiesNamed(ports.TokenName) {
			tokens = append(tokens, cookie.Value)
		}
	}
	without := func(list, separator string) string {
		return strings.Join(slices.DeleteFunc(strings.Split(list, separator), func(pair string) bool {
			return strings.HasPrefix(strings.TrimSpace(pair), ports.TokenName+"=")
		}), separator)
	}
	cookies := strings.TrimSpace(without(strings.Join(r.Header.Values("Cookie"), "; "), ";"))
	r.URL.RawQuery = without(r.URL.RawQuery, "&")
	r.Header.Del(tokenHeader)
	r.Header.Del("Cookie")
	if cookies != "" {
		r.Header.Set("Cookie", cookies)
	}
	if i := slices.IndexFunc(tokens, func(token string) bool { return d.links.Nonce(label, token) != "" }); i >= 0 {
		return tokens[i], i == 0
	}
	return "", false
}

func (d *door) serve(w http.ResponseWriter, r *http.Request, label string, port int, id string) {
	token, inQuery := d.takeToken(r, label)
	if inQuery {
		cookie := &http.Cookie{
			Name:     ports.TokenName,
			Value:    token,
			Path:     "/",
			HttpOnly: true,
			Secure:   d.links.Scheme() == "https",
			SameSite: http.SameSiteLaxMode,
		}
		place := r.Header.Get("Sec-Fetch-Dest")
		if place == "iframe" { // the one kind that a browser keeps for a frame in another site
			cookie.Secure = true
			cookie.SameSite = http.SameSiteNoneMode
			cookie.Partitioned = true
		}
		http.SetCookie(w, cookie)
		// A page would otherwise keep the token in its address, and pass it on in links.
		if r.Method == http.MethodGet && (place == "document" || place == "iframe") {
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

// Package rest is the door for Sandbar's own HTTP API.
//
// This package authenticates requests, and turns Go values into JSON, event streams and problems. It knows no route
// of the API. Each feature package adds its routes with Register, and the OpenAPI document follows from the types of
// the handlers.
package rest

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"path"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/console"
	"github.com/sandbar-edge/sandbar/node/internal/pipeline"
)

// Config is what the door needs.
type Config struct {
	Pipeline *pipeline.Pipeline
	Origins  Origins
	// Stopping ends when the node ceases to be ready. Closing ends a little later, when endless streams must end.
	Stopping, Closing context.Context
}

// An API is the door with the routes that have been registered so far.
type API struct {
	Config
	mux  *http.ServeMux
	huma huma.API
}

// New returns an API without routes. If only its Document is wanted, the Config may be empty.
func New(cfg Config) *API {
	mux := http.NewServeMux()
	format := huma.Format{Marshal: Encode, Unmarshal: unmarshal}
	return &API{cfg, mux, humago.New(mux, huma.Config{
		OpenAPI: &huma.OpenAPI{
			OpenAPI:  "3.1.0",
			Info:     &huma.Info{Title: "Sandbar", Version: "1"},
			Security: []map[string][]string{{"token": {}}},
			Components: &huma.Components{
				Schemas:         huma.NewMapRegistry("#/components/schemas/", huma.DefaultSchemaNamer),
				SecuritySchemes: map[string]*huma.SecurityScheme{"token": {Type: "http", Scheme: "bearer"}},
			},
		},
		OpenAPIPath:                  "/v1/openapi",
		Formats:                      map[string]huma.Format{"application/json": format, "json": format},
		DefaultFormat:                "application/json",
		RejectUnknownQueryParameters: true,
	})}
}

// Document returns what a node serves as /v1/openapi.json.
func (a *API) Document() ([]byte, error) { return json.Marshal(a.huma.OpenAPI()) }

// HandlePublic adds a route that needs no token, and that is not in the document. Its path must not be below /v1.
func (a *API) HandlePublic(pattern string, handler http.HandlerFunc) { a.mux.Handle(pattern, handler) }

// Handler adds the console and the probes, and returns the door. Call it once, after all routes are registered.
func (a *API) Handler() http.Handler {
	console.Serve(a.mux)
	a.addProbes()
	return http.HandlerFunc(a.serve)
}

type clientKey struct{}

// Client returns the pipeline's client for the caller of the request that a context belongs to.
func Client(ctx context.Context) *pipeline.Client { return ctx.Value(clientKey{}).(*pipeline.Client) }

// serve authenticates a request before any of its body is read.
func (a *API) serve(w http.ResponseWriter, r *http.Request) {
	needsToken := strings.HasPrefix(r.URL.Path, "/v1/") && !strings.HasPrefix(r.URL.Path, "/v1/openapi")
	if needsToken {
		caller, err := a.authenticate(r)
		if err != nil {
			WriteProblem(w, err)
			return
		}
		r = r.WithContext(context.WithValue(r.Context(), clientKey{}, a.Pipeline.As(caller)))
	}
	if err := checkURL(r.URL); err != nil {
		WriteProblem(w, err)
		return
	}
	if fallback, pattern := a.mux.Handler(r); pattern == "" {
		noRoute(w, r, fallback)
		return
	}
	r.Header.Set("Content-Type", "application/json") // "curl -d" labels JSON as a form.
	if needsToken {
		discardingUnread(a.mux, w, r)
	} else {
		a.mux.ServeHTTP(w, r)
	}
}

// TicketSuffix ends the path of the one route that takes a ticket in place of a token.
const TicketSuffix = "/terminal"

func (a *API) authenticate(r *http.Request) (c auth.Caller, err error) {
	tokens := a.Pipeline.Tokens
	if strings.HasSuffix(r.URL.Path, TicketSuffix) && r.URL.Query().Has("ticket") {
		c = auth.CallerOf(auth.Principal{}, r)
		c.Principal, c.Ticket, err = tokens.Redeem(r.Context(), r.URL.Query().Get("ticket"))
		return c, err
	}
	return tokens.Identify(r, cmp.Or(auth.Bearer(r.Header), socketToken(r)))
}

// slashName stands for the sandbox name "/", which the mux cannot match as a segment. No real name has a NUL.
const slashName = "\x00"

// checkURL refuses what net/http would otherwise redirect or drop in silence. Such a request could end up at another
// sandbox or another file than its caller meant.
func checkURL(u *url.URL) error {
	if _, err := url.ParseQuery(u.RawQuery); err != nil {
		return sandbox.Invalid.Errorf("the query is malformed (%v); percent-encode its values", err)
	}
	raw := u.EscapedPath()
	if path.Clean(raw) != strings.TrimSuffix(raw, "/") && raw != "/" {
		return sandbox.Invalid.Errorf(`the path has an empty, "." or ".." segment, and none of these is a sandbox name`)
	}
	if rest, ok := strings.CutPrefix(strings.Replace(raw, "%2f", "%2F", 1)+"/", "/v1/sandboxes/%2F/"); ok {
		u.Path = strings.TrimSuffix("/v1/sandboxes/"+slashName+"/"+rest, "/")
		u.RawPath = ""
	} else if strings.Contains(u.Path, slashName) {
		return sandbox.Invalid.Errorf("a name must be UTF-8 without control characters")
	}
	return nil
}

// Package rest is the HTTP front door. Its OpenAPI document is generated from the
// handlers' types.
package rest

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"path"
	"reflect"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/console"
	"github.com/sandbar-edge/sandbar/node/internal/jsonlimit"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/node/internal/preview"
	"github.com/sandbar-edge/sandbar/node/internal/service"
)

// sandboxPath is S in the manual.
const sandboxPath = "/v1/sandboxes/{name}"

type door struct {
	*service.Service
	api     huma.API
	links   *preview.Links
	origins Origins
	// closing ends when the node starts to shut down.
	closing context.Context
}

// New returns the door. When stopping ends, so does readiness, and with closing, watches and viewers.
func New(stopping, closing context.Context, s *service.Service, links *preview.Links, origins Origins) http.Handler {
	d := &door{Service: s, closing: closing, links: links, origins: origins}
	mux := d.routes()
	console.Serve(mux)
	d.identityRoutes(mux)
	d.probeRoutes(mux, stopping)
	return d.guard(mux)
}

// Document returns what a node serves as /v1/openapi.json.
func Document() ([]byte, error) {
	d := &door{}
	d.routes()
	return json.Marshal(d.api.OpenAPI())
}

// routes are those in the document.
func (d *door) routes() *http.ServeMux {
	mux := http.NewServeMux()
	format := huma.Format{Marshal: encode, Unmarshal: unmarshal}
	d.api = humago.New(mux, huma.Config{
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
	})
	d.runRoutes()
	d.runSocketRoutes()
	d.contextRoutes()
	d.processRoutes()
	d.portRoutes()
	d.terminalRoutes()
	d.sandboxRoutes()
	d.fileRoutes()
	d.egressRoutes()
	d.templateRoutes()
	d.auditRoutes()
	d.adminRoutes()
	d.clusterRoutes()
	d.backupRoutes()
	return mux
}

func encode(w io.Writer, v any) error {
	out := json.NewEncoder(w)
	out.SetEscapeHTML(false)
	return out.Encode(v)
}

func unmarshal(data []byte, v any) error {
	if !utf8.Valid(data) { // encoding/json would change such bytes in silence
		return errors.New("JSON must be UTF-8")
	}
	// Each body is first decoded loosely, to be validated. A run's input and a binding's result need no validation.
	if _, loose := v.(*any); loose && len(data) > jsonlimit.MaxValues {
		data = jsonlimit.Without("input", jsonlimit.Without("result", data))
		if err := jsonlimit.Check(data); err != nil {
			return err
		}
	}
	return json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), v)
}

type callerKey struct{}

func caller(ctx context.Context) service.Caller { return ctx.Value(callerKey{}).(service.Caller) }

// guard authenticates a request before any of its body is read.
func (d *door) guard(mux *http.ServeMux) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		authenticated := strings.HasPrefix(r.URL.Path, "/v1/") && !strings.HasPrefix(r.URL.Path, "/v1/openapi")
		if authenticated {
			c, err := d.authenticate(r)
			if err != nil {
				WriteProblem(w, err)
				return
			}
			r = r.WithContext(context.WithValue(r.Context(), callerKey{}, c))
		}
		if err := checkURL(r.URL); err != nil {
			WriteProblem(w, err)
			return
		}
		if fallback, pattern := mux.Handler(r); pattern == "" {
			noRoute(w, r, fallback)
			return
		}
		r.Header.Set("Content-Type", "application/json") // curl -d says it is a form
		if authenticated {
			discardingUnread(mux, w, r)
		} else {
			mux.ServeHTTP(w, r)
		}
	})
}

func (d *door) authenticate(r *http.Request) (c service.Caller, err error) {
	if strings.HasSuffix(r.URL.Path, terminalSuffix) && r.URL.Query().Has("ticket") {
		c = service.CallerOf(auth.Principal{}, r)
		c.Principal, c.Ticket, err = d.Tokens.Redeem(r.Context(), r.URL.Query().Get("ticket"))
		return c, err
	}
	principal, err := d.Tokens.Authenticate(r.Context(), cmp.Or(auth.Bearer(r.Header), socketToken(r)))
	return service.CallerOf(principal, r), err
}

// checkURL refuses what net/http would otherwise redirect or drop in silence, and
// so apply to another sandbox or another file.
func checkURL(u *url.URL) error {
	if _, err := url.ParseQuery(u.RawQuery); err != nil {
		return sandbox.Invalid.Errorf("the query is malformed (%v); percent-encode its values", err)
	}
	if raw := u.EscapedPath(); path.Clean(raw) != strings.TrimSuffix(raw, "/") && raw != "/" {
		return sandbox.Invalid.Errorf(`the path has an empty, "." or ".." segment, and none of these is a sandbox name`)
	}
	// The mux cannot match a segment that is one slash. No name has a NUL.
	if rest, ok := strings.CutPrefix(strings.Replace(u.EscapedPath(), "%2f", "%2F", 1)+"/", "/v1/sandboxes/%2F/"); ok {
		u.Path = strings.TrimSuffix("/v1/sandboxes/"+slashName+"/"+rest, "/")
		u.RawPath = ""
	} else if strings.Contains(u.Path, slashName) {
		return sandbox.Invalid.Errorf("a name must be UTF-8 without control characters")
	}
	return nil
}

const slashName = "\x00"

// Named is the part of a request that names a sandbox.
type Named struct {
	Name     string `path:"name" doc:"1 to 256 bytes of UTF-8 without control characters, percent-encoded"`
	Existing bool   `query:"existing" doc:"Where first use would create the sandbox, fail with sandbox_not_found instead"`
}

func (n Named) request(kind op.Kind) op.Request {
	return op.Request{
		Kind:     kind,
		Key:      sandbox.Key{Name: strings.Replace(n.Name, slashName, "/", 1)},
		Existing: n.Existing,
	}
}

// Keyed is the part of a request that makes it safe to repeat.
type Keyed struct {
	IdempotencyKey string `header:"Idempotency-Key" doc:"A repeat with the same key gets the first one's answer, or outcome_unknown"`
}

// A route is an operation's place in the API, and its words.
type route struct {
	method, path, id, summary string
}

// register adds a handler whose errors become problems.
func register[I, O any](
	d *door,
	r route,
	handle func(context.Context, *I) (*O, error),
	adjust ...func(*huma.Operation),
) {
	operation := huma.Operation{
		Method:          r.method,
		Path:            r.path,
		OperationID:     r.id,
		Summary:         r.summary,
		BodyReadTimeout: time.Minute,
		Responses: map[string]*huma.Response{
			"default": {Description: "A problem", Content: content[Problem](d, "application/problem+json")},
		},
	}
	for _, change := range adjust {
		change(&operation)
	}
	if _, parsed := reflect.TypeFor[I]().FieldByName("Body"); parsed {
		operation.MaxBodyBytes = cmp.Or(operation.MaxBodyBytes, maxBodyBytes)
		operation.Middlewares = append(operation.Middlewares, d.holding)
	}
	huma.Register(d.api, operation, func(ctx context.Context, in *I) (*O, error) {
		out, err := handle(ctx, in)
		if err != nil {
			return nil, problemOf(err)
		}
		return out, nil
	})
}

// maxBodyBytes bounds the JSON bodies other than a run's.
const maxBodyBytes = 1 << 20

// holding refuses a JSON body, before it is read, if there is no room for it.
func (d *door) holding(hc huma.Context, next func(huma.Context)) {
	r, w := humago.Unwrap(hc)
	size := r.ContentLength
	limit := hc.Operation().MaxBodyBytes
	if size < 0 || size > limit {
		size = limit
	}
	if err := d.Holding(caller(hc.Context()), size, func() { next(hc) }); err != nil {
		WriteProblem(w, err)
	}
}

func content[T any](d *door, mediaType string) map[string]*huma.MediaType {
	return map[string]*huma.MediaType{
		mediaType: {Schema: d.api.OpenAPI().Components.Schemas.Schema(reflect.TypeFor[T](), true, "")},
	}
}

func status(code int) func(*huma.Operation) {
	return func(o *huma.Operation) { o.DefaultStatus = code }
}

// An answer is a JSON body.
type answer[T any] struct{ Body T }

func answering[T any](body T, err error) (*answer[T], error) { return &answer[T]{body}, err }

// listed is never null in JSON. An empty list is nil once it has come from another node.
func listed[T any](items []T) []T { return append([]T{}, items...) }

// one carries out a request that has at most one event.
func (d *door) one(ctx context.Context, r op.Request) (event op.Event, err error) {
	err = d.Do(ctx, caller(ctx), r, nil, func(e op.Event) error {
		event = e
		return nil
	})
	return event, err
}

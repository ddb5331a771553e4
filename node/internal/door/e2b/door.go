// Package e2b is the door for E2B's clients.
//
// The door stores nothing itself. An E2B sandbox is an ordinary sandbox: its name is the E2B ID, its labels are the
// metadata, and its deleteAt or sleepAt is the E2B timeout. An E2B snapshot is a fork.
package e2b

import (
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/door/httplimit"
	"github.com/sandbar-edge/sandbar/node/internal/door/jsonlimit"
	"github.com/sandbar-edge/sandbar/node/internal/door/preview"
	"github.com/sandbar-edge/sandbar/node/internal/feature/ports"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/node/internal/pipeline"
)

// A Door serves E2B's control API, and the API that an E2B sandbox serves from inside.
type Door struct {
	pipeline *pipeline.Pipeline
	links    *ports.Links
	mux      *http.ServeMux
	visited  preview.Lookup
	// closing ends watches, when the node starts to shut down.
	closing context.Context
}

// New returns the door.
func New(closing context.Context, p *pipeline.Pipeline, links *ports.Links) *Door {
	d := &Door{pipeline: p, links: links, mux: http.NewServeMux(), closing: closing}
	d.visited = preview.Remembering(d.lookUp)
	d.lifecycleRoutes()
	d.snapshotRoutes()
	d.processRoutes()
	d.fileRoutes()
	d.watchRoutes()
	d.interpreterRoutes()
	for paths, what := range map[string]string{
		"/templates /templates/ /v2/templates /v2/templates/ /v3/templates":                     "template builds",
		"/volumes /volumes/ /volumecontent/":                                                    "volumes",
		"/secrets /secrets/":                                                                    "secret store",
		"/sandboxes/ /v2/sandboxes/ /unstable/ /process.Process/ /filesystem.Filesystem/ /envs": "",
	} {
		for path := range strings.FieldsSeq(paths) {
			d.mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
				reply(
					w,
					http.StatusNotImplemented,
					problem{
						http.StatusNotImplemented,
						unsupported(cmp.Or(what, r.Method+" "+r.URL.EscapedPath())).Error(),
					},
				)
			})
		}
	}
	return d
}

// Before serves the requests that are for this door, and passes the others on.
func (d *Door) Before(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/v1/") { // most requests, cheaply
			next.ServeHTTP(w, r)
		} else if _, pattern := d.mux.Handler(r); pattern == "" {
			next.ServeHTTP(w, r)
		} else {
			d.mux.ServeHTTP(httplimit.WithDeadlines(w, r), r)
		}
	})
}

func unsupported(what string) error {
	return sandbox.Invalid.Errorf("Sandbar does not support E2B's %.200s; see docs/guides/e2b.md", what)
}

type problem struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func problemOf(err error) problem {
	e := sandbox.Public(err)
	if e.Code == sandbox.OutcomeUnknown { // clients may repeat a 503
		return problem{http.StatusInternalServerError, e.Detail}
	}
	return problem{e.Code.HTTPStatus(), e.Detail}
}

func refuse(w http.ResponseWriter, err error) { reply(w, problemOf(err).Code, problemOf(err)) }

func reply(w http.ResponseWriter, status int, body any) {
	if status != http.StatusNoContent {
		w.Header().Set("Content-Type", "application/json")
	}
	w.WriteHeader(status)
	if status != http.StatusNoContent {
		json.NewEncoder(w).Encode(body)
	}
}

// A call is a request whose caller is known.
type call struct {
	*Door
	client *pipeline.Client
	ctx    context.Context
	w      http.ResponseWriter
	r      *http.Request
}

func (d *Door) newCall(caller auth.Caller, w http.ResponseWriter, r *http.Request) *call {
	return &call{d, d.pipeline.As(caller), r.Context(), w, r}
}

// at returns the target for a sandbox. Only the route that creates a sandbox may create it, so no request here does.
func (c *call) at(name string) op.Target { return c.client.At(name).OnlyExisting() }

// control adds a route that takes an API key.
func (d *Door) control(pattern string, status int, handle func(*call) (any, error)) {
	d.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		caller, err := d.pipeline.Tokens.Identify(r, token(r.Header.Get("X-API-Key")))
		if r.Header.Get("X-API-Key") == "" {
			err = sandbox.Unauthorized.Errorf("set E2B_API_KEY to a token of Sandbar's")
		}
		var answer any
		if err == nil {
			c := d.newCall(caller, w, r)
			err = c.holding(1<<20, func() (err error) {
				answer, err = handle(c)
				return err
			})
		}
		if err != nil {
			refuse(w, err)
			return
		}
		reply(w, status, answer)
	})
}

// token returns the token in an API key. Older clients insist on keys of the form e2b_HEX, so that form is decoded.
func token(key string) string {
	digits, marked := strings.CutPrefix(strings.TrimSpace(key), "e2b_")
	if secret, err := hex.DecodeString(digits); marked && err == nil {
		return string(secret)
	}
	return strings.TrimSpace(key)
}

// holding calls do if there is room for the request's body.
func (c *call) holding(limit int64, do func() error) error {
	size, err := httplimit.LimitBody(c.w, c.r, limit)
	if err != nil {
		return err
	}
	return c.client.HoldBody(size, do)
}

// decode reads a body, which may be empty. It refuses a field that it does not know, unless that is null.
func (c *call) decode(into any) error {
	body, err := jsonlimit.Read(c.r.Body)
	if err != nil {
		return err
	}
	var loose any
	if err := json.NewDecoder(body).Decode(&loose); err != nil && !errors.Is(err, io.EOF) {
		return sandbox.Invalid.Errorf("the body is not JSON: %v", err)
	}
	dropNulls(loose)
	text, _ := json.Marshal(loose)
	strict := json.NewDecoder(bytes.NewReader(text))
	strict.DisallowUnknownFields()
	if err := strict.Decode(into); err == nil {
		return nil
	} else if field, unknown := strings.CutPrefix(err.Error(), "json: unknown field "); unknown {
		return unsupported("option " + field)
	} else if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return sandbox.Invalid.Errorf("%s cannot be a %s", cmp.Or(wrong.Field, "the body"), wrong.Value)
	} else {
		return sandbox.Invalid.Errorf("%v", err)
	}
}

func dropNulls(value any) {
	fields, _ := value.(map[string]any)
	for name, field := range fields {
		dropNulls(field)
		if field == nil {
			delete(fields, name)
		}
	}
}

// Package e2b is the door for E2B's clients.
//
// It keeps nothing of its own. One of their sandboxes is one of ours, whose name is its ID, whose
// labels are its metadata, and whose deleteAt or sleepAt is its end. A snapshot is a fork.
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
	"github.com/sandbar-edge/sandbar/node/internal/jsonlimit"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/node/internal/pace"
	"github.com/sandbar-edge/sandbar/node/internal/preview"
	"github.com/sandbar-edge/sandbar/node/internal/service"
)

// A Door serves their control API, and what each of their sandboxes serves for itself.
type Door struct {
	service *service.Service
	links   *preview.Links
	mux     *http.ServeMux
	visited preview.Lookup
	// closing ends watches, when the node starts to shut down.
	closing context.Context
}

// New returns the door.
func New(closing context.Context, s *service.Service, links *preview.Links) *Door {
	d := &Door{service: s, links: links, mux: http.NewServeMux(), closing: closing}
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
			d.mux.ServeHTTP(pace.Keep(w, r), r)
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
	caller service.Caller
	ctx    context.Context
	w      http.ResponseWriter
	r      *http.Request
}

// control adds a route that takes an API key.
func (d *Door) control(pattern string, status int, handle func(*call) (any, error)) {
	d.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		principal, err := d.service.Tokens.Authenticate(r.Context(), token(r.Header.Get("X-API-Key")))
		if r.Header.Get("X-API-Key") == "" {
			err = sandbox.Unauthorized.Errorf("set E2B_API_KEY to a token of Sandbar's")
		}
		var answer any
		if c := (&call{d, service.CallerOf(principal, r), r.Context(), w, r}); err == nil {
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

// token takes one as it is, or in the form that older clients insist on.
func token(key string) string {
	digits, marked := strings.CutPrefix(strings.TrimSpace(key), "e2b_")
	if secret, err := hex.DecodeString(digits); marked && err == nil {
		return string(secret)
	}
	return strings.TrimSpace(key)
}

// holding calls do if there is room for the request's body.
func (c *call) holding(limit int64, do func() error) error {
	size, err := pace.Weigh(c.w, c.r, limit)
	if err != nil {
		return err
	}
	return cmp.Or(c.service.Holding(c.caller, size, func() { err = do() }), err)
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

// one carries out a request that has at most one event. Only op.Create creates a sandbox.
func (c *call) one(name string, r op.Request) (event op.Event, err error) {
	err = c.do(name, r, nil, func(e op.Event) error {
		event = e
		return nil
	})
	return event, err
}

func (c *call) do(name string, r op.Request, body io.Reader, emit op.Emit) error {
	r.Key.Name = name
	r.Existing = r.Kind != op.Create
	return c.service.Do(c.ctx, c.caller, r, body, emit)
}

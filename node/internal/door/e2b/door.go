// Package e2b is the door for E2B's clients. It translates two APIs into operations of the pipeline.
//
// The control API creates, lists, pauses and kills sandboxes. Its routes take an API key, are added with
// Door.control, and are handled by methods of call. The envd API serves the files, processes and interpreters of one
// sandbox, and is named after the daemon that serves it inside E2B's VMs. Its routes take the access token that the
// control API gave out, are added with Door.envd, and are handled by methods of envdCall.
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

// maxBodyBytes bounds a request that carries neither files nor code.
const maxBodyBytes = 1 << 20

// New returns the door. Watches end when closing does.
func New(closing context.Context, p *pipeline.Pipeline, links *ports.Links) *Door {
	d := &Door{pipeline: p, links: links, mux: http.NewServeMux(), closing: closing}
	d.visited = preview.Remembering(d.lookUp)
	d.lifecycleRoutes()
	d.snapshotRoutes()
	d.processRoutes()
	d.fileRoutes()
	d.watchRoutes()
	d.interpreterRoutes()
	d.notImplemented("template builds", "/templates", "/templates/", "/v2/templates", "/v2/templates/", "/v3/templates")
	d.notImplemented("volumes", "/volumes", "/volumes/", "/volumecontent/")
	d.notImplemented("secret store", "/secrets", "/secrets/")
	d.notImplemented("", "/sandboxes/", "/v2/sandboxes/", "/unstable/", processService, filesystem, "/envs")
	return d
}

// notImplemented adds routes that refuse a feature by name. If feature is empty, they name the request instead.
func (d *Door) notImplemented(feature string, patterns ...string) {
	for _, pattern := range patterns {
		d.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			name := cmp.Or(feature, r.Method+" "+r.URL.EscapedPath())
			refuseWith(w, http.StatusNotImplemented, unsupported(name))
		})
	}
}

// Before serves the requests that are for this door, and passes the others to next.
func (d *Door) Before(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !d.serves(r) {
			next.ServeHTTP(w, r)
			return
		}
		d.mux.ServeHTTP(httplimit.WithDeadlines(w, r), r)
	})
}

func (d *Door) serves(r *http.Request) bool {
	if strings.HasPrefix(r.URL.Path, "/v1/") { // Most requests are for the REST API, and need no lookup.
		return false
	}
	_, pattern := d.mux.Handler(r)
	return pattern != ""
}

func unsupported(what string) error {
	return sandbox.Invalid.Errorf("Sandbar does not support E2B's %.200s; see docs/guides/e2b.md", what)
}

// A problem is an error in E2B's format. Code is an HTTP status.
type problem struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func problemOf(err error) problem {
	e := sandbox.Public(err)
	if e.Code == sandbox.OutcomeUnknown { // Clients repeat a request after a 503, and this request may have run.
		return problem{http.StatusInternalServerError, e.Detail}
	}
	return problem{e.Code.HTTPStatus(), e.Detail}
}

func refuse(w http.ResponseWriter, err error) {
	p := problemOf(err)
	reply(w, p.Code, p)
}

// refuseWith answers with the status that E2B's clients expect, in place of the error's own status.
func refuseWith(w http.ResponseWriter, status int, err error) {
	reply(w, status, problem{Code: status, Message: err.Error()})
}

func reply(w http.ResponseWriter, status int, body any) {
	if status == http.StatusNoContent {
		w.WriteHeader(status)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	json.NewEncoder(w).Encode(body)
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

// control adds a route of the control API. If handle succeeds, its answer is sent with the given status.
func (d *Door) control(pattern string, status int, handle func(*call) (any, error)) {
	d.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		key := r.Header.Get("X-API-Key")
		caller, err := d.pipeline.Tokens.Identify(r, tokenInKey(key))
		if key == "" {
			err = sandbox.Unauthorized.Errorf("set E2B_API_KEY to a token of Sandbar's")
		}
		if err != nil {
			refuse(w, err)
			return
		}
		c := d.newCall(caller, w, r)
		var answer any
		err = c.holdBody(maxBodyBytes, func() (err error) {
			answer, err = handle(c)
			return err
		})
		if err != nil {
			refuse(w, err)
			return
		}
		reply(w, status, answer)
	})
}

// tokenInKey returns the token in an API key. Older clients insist on keys of the form e2b_HEX, so that form is
// decoded.
func tokenInKey(key string) string {
	digits, marked := strings.CutPrefix(strings.TrimSpace(key), "e2b_")
	if secret, err := hex.DecodeString(digits); marked && err == nil {
		return string(secret)
	}
	return strings.TrimSpace(key)
}

// holdBody limits the request's body, and reserves memory for the body while do runs.
func (c *call) holdBody(limit int64, do func() error) error {
	size, err := httplimit.LimitBody(c.w, c.r, limit)
	if err != nil {
		return err
	}
	return c.client.HoldBody(size, do)
}

// decode reads a JSON body, which may be empty. It refuses an unknown field unless the field is null, since clients
// send null for the options that their user did not set.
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
	if err := strict.Decode(into); err != nil {
		return explainDecoding(err)
	}
	return nil
}

func explainDecoding(err error) error {
	if field, unknown := strings.CutPrefix(err.Error(), "json: unknown field "); unknown {
		return unsupported("option " + field)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return sandbox.Invalid.Errorf("%s cannot be a %s", cmp.Or(wrong.Field, "the body"), wrong.Value)
	}
	return sandbox.Invalid.Errorf("%v", err)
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

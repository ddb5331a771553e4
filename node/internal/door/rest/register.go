package rest

import (
	"cmp"
	"context"
	"net/http"
	"reflect"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"
)

// A Route is a handler's place in the API. Its ID names its method in the SDKs' generated code.
type Route struct{ method, path, id, summary string }

// Get, Post, Put, Patch and Delete return routes with those methods.
func Get(path, id, summary string) Route    { return Route{http.MethodGet, path, id, summary} }
func Post(path, id, summary string) Route   { return Route{http.MethodPost, path, id, summary} }
func Put(path, id, summary string) Route    { return Route{http.MethodPut, path, id, summary} }
func Patch(path, id, summary string) Route  { return Route{http.MethodPatch, path, id, summary} }
func Delete(path, id, summary string) Route { return Route{http.MethodDelete, path, id, summary} }

// DefaultMaxBody bounds a JSON body, unless its route has the option MaxBody.
const DefaultMaxBody = 1 << 20

// Register adds a route. The fields of In are its parameters, and a field named Body is its JSON body. The handler's
// error becomes a problem.
func Register[In, Out any](a *API, r Route, handle func(context.Context, *In) (*Out, error), options ...Option) {
	d := &definition{api: a, Operation: huma.Operation{
		Method:          r.method,
		Path:            r.path,
		OperationID:     r.id,
		Summary:         r.summary,
		BodyReadTimeout: time.Minute,
	}}
	problem := huma.Response{Description: "A problem", Content: content[Problem](a, "application/problem+json")}
	d.Responses = map[string]*huma.Response{"default": &problem}
	for _, apply := range options {
		apply(d)
	}
	if _, hasJSONBody := reflect.TypeFor[In]().FieldByName("Body"); hasJSONBody {
		d.MaxBodyBytes = cmp.Or(d.MaxBodyBytes, DefaultMaxBody)
		d.Middlewares = append(d.Middlewares, holdBody)
	}
	huma.Register(a.huma, d.Operation, func(ctx context.Context, in *In) (*Out, error) {
		out, err := handle(ctx, in)
		if err != nil {
			return nil, ProblemOf(err)
		}
		return out, nil
	})
	// Huma would read a whole body that it knew of, so a streamed body is documented only now.
	if item := a.huma.OpenAPI().Paths[r.path]; d.streamedBody != nil && r.method == http.MethodPut {
		item.Put.RequestBody = d.streamedBody
	} else if d.streamedBody != nil {
		item.Post.RequestBody = d.streamedBody
	}
}

// holdBody refuses a JSON body, before it is read, if the node has no room for it.
func holdBody(hc huma.Context, next func(huma.Context)) {
	r, w := humago.Unwrap(hc)
	size := r.ContentLength
	if limit := hc.Operation().MaxBodyBytes; size < 0 || size > limit {
		size = limit
	}
	err := Client(hc.Context()).HoldBody(size, func() error {
		next(hc)
		return nil
	})
	if err != nil {
		WriteProblem(w, err)
	}
}

// shedEarly makes a refusal cheap, so that a flood of runs leaves the processors to the runs that were admitted.
func shedEarly(hc huma.Context, next func(huma.Context)) {
	if err := Client(hc.Context()).CheckRoom(); err != nil {
		_, w := humago.Unwrap(hc)
		WriteProblem(w, err)
		return
	}
	next(hc)
}

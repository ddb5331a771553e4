package rest

import (
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// A Chunk is the data of a stdout or stderr event.
type Chunk struct {
	Data []byte `json:"data"`
}

// A OneShot is a run without a sandbox.
type OneShot struct {
	sandbox.Run
	Network *sandbox.Network `json:"network,omitempty" doc:"By default that of the namespace's default spec"`
}

func runSized(o *huma.Operation) { o.MaxBodyBytes = sandbox.MaxRunBytes }

// streams documents a route that answers with a T, or with output and then that.
func streams[T any](d *door) func(*huma.Operation) {
	return func(o *huma.Operation) {
		runSized(o)
		o.Middlewares = huma.Middlewares{d.shedding}
		o.Description = "With Accept: text/event-stream the answer is stdout and stderr events, each a Chunk, " +
			"and then one result or error event."
		o.Responses["200"] = &huma.Response{
			Description: "It ended, well or not",
			Content:     content[T](d, "application/json"),
		}
		o.Responses["200"].Content["text/event-stream"] = content[Chunk](d, "")[""]
	}
}

// shedding makes a refusal cheap, so that a flood of runs leaves the processors to those that were admitted.
func (d *door) shedding(hc huma.Context, next func(huma.Context)) {
	if err := d.Room(caller(hc.Context())); err != nil {
		_, w := humago.Unwrap(hc)
		WriteProblem(w, err)
		return
	}
	next(hc)
}

func (d *door) runRoutes() {
	register(
		d,
		route{"POST", sandboxPath + "/exec", "exec", "Run a command in a sandbox's VM, which is started if need be"},
		func(_ context.Context, in *struct {
			Named
			Keyed
			Body sandbox.Exec
		}) (*huma.StreamResponse, error) {
			r := in.request(op.Exec)
			r.Exec = &in.Body
			return d.run(r, in.Keyed, nil)
		},
		streams[sandbox.ExecResult](d),
	)
	register(d, route{"POST", "/v1/run", "runOnce", "Run code in a fresh isolate that is then thrown away"},
		func(_ context.Context, in *struct {
			Keyed
			Body OneShot
		}) (*huma.StreamResponse, error) {
			return d.run(
				op.Request{Kind: op.RunOnce, Patch: sandbox.Patch{Set: sandbox.Spec{Network: in.Body.Network}}},
				in.Keyed,
				&in.Body.Run,
			)
		}, streams[sandbox.Result](d))
	register(
		d,
		route{"POST", sandboxPath + "/run", "run", "Run code in a sandbox, which keeps its variables and files"},
		func(_ context.Context, in *struct {
			Named
			Keyed
			Body sandbox.Run
		}) (*huma.StreamResponse, error) {
			return d.run(in.request(op.Run), in.Keyed, &in.Body)
		},
		streams[sandbox.Result](d),
	)
}

func (d *door) run(r op.Request, keyed Keyed, run *sandbox.Run) (*huma.StreamResponse, error) {
	r.IdempotencyKey = keyed.IdempotencyKey
	return raw(func(x *exchange) error {
		r.Run, r.Stream = run, x.wantsEvents()
		events := &eventStream{x: x}
		return events.finish(d.Do(x.ctx, caller(x.ctx), r, nil, func(e op.Event) error {
			var result any = e.Result
			if e.Exited != nil {
				result = e.Exited
			}
			switch {
			case !r.Stream:
				x.start(http.StatusOK, "application/json")
				return encode(x, result)
			case e.Started:
				return events.start()
			case e.Output == nil:
				return events.send("result", result)
			}
			return events.send(e.Output.Stream(), Chunk{e.Output.Data})
		}))
	})
}

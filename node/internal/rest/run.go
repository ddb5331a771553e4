package rest

import (
	"context"
	"net/http"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// A Chunk is the data of a stdout or stderr event.
type Chunk struct {
	Data []byte `json:"data"`
}

func (d *door) runRoutes() {
	documented := func(o *huma.Operation) {
		o.MaxBodyBytes = sandbox.MaxRunBytes
		o.Description = "With Accept: text/event-stream the answer is stdout and stderr events, each a Chunk, and then one result or error event."
		o.Responses["200"] = &huma.Response{Description: "The run ended, well or not", Content: content[sandbox.Result](d, "application/json")}
		o.Responses["200"].Content["text/event-stream"] = content[Chunk](d, "")[""]
	}
	register(d, route{"POST", "/v1/run", "runOnce", "Run code in a fresh isolate that is then thrown away"},
		func(_ context.Context, in *struct {
			Keyed
			Body sandbox.Run
		}) (*huma.StreamResponse, error) {
			return d.run(op.Request{Kind: op.RunOnce}, in.Keyed, &in.Body)
		}, documented)
	register(d, route{"POST", sandboxPath + "/run", "run", "Run code in a sandbox, which keeps its variables and files"},
		func(_ context.Context, in *struct {
			Named
			Keyed
			Body sandbox.Run
		}) (*huma.StreamResponse, error) {
			return d.run(in.request(op.Run), in.Keyed, &in.Body)
		}, documented)
}

func (d *door) run(r op.Request, keyed Keyed, run *sandbox.Run) (*huma.StreamResponse, error) {
	r.IdempotencyKey = keyed.IdempotencyKey
	return raw(func(x *exchange) error {
		r.Run, r.Stream = run, strings.Contains(x.r.Header.Get("Accept"), "text/event-stream")
		events := &eventStream{x: x}
		return events.finish(d.Do(x.ctx, caller(x.ctx), r, nil, func(e op.Event) error {
			switch {
			case !r.Stream:
				x.start(http.StatusOK, "application/json")
				return encode(x, e.Result)
			case e.Started:
				return events.start()
			case e.Result != nil:
				return events.send("result", e.Result)
			case e.Output.Stderr:
				return events.send("stderr", Chunk{e.Output.Data})
			}
			return events.send("stdout", Chunk{e.Output.Data})
		}))
	})
}

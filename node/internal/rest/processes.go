package rest

import (
	"context"
	"net/http"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

type (
	// A ProcessRequest is an Exec that goes on in the background.
	ProcessRequest struct {
		sandbox.Exec
		KeepAwake bool `json:"keepAwake,omitempty" doc:"The sandbox does not sleep by itself while this runs"`
	}
	// A ProcessList is oldest first.
	ProcessList struct {
		Processes []sandbox.Process `json:"processes" nullable:"false"`
	}
	// A SignalRequest may be left out.
	SignalRequest struct {
		Signal string `json:"signal,omitempty" maxLength:"16" doc:"SIGTERM by default"`
	}
	// Awaited is a process once what was waited for has happened.
	Awaited struct {
		sandbox.Process
		Line string `json:"line,omitempty" doc:"The one that matched"`
	}
	// Logs are what a process has printed so far.
	Logs struct {
		Offset     int64           `json:"offset" doc:"Where these start: later than was asked, if that part has been dropped"`
		NextOffset int64           `json:"nextOffset"`
		Stdout     string          `json:"stdout"`
		Stderr     string          `json:"stderr"`
		Process    sandbox.Process `json:"process"`
	}
	// A LogChunk is the data of a stdout or stderr event of a log.
	LogChunk struct {
		Data   []byte `json:"data"`
		Offset int64  `json:"offset" doc:"Of its first byte"`
	}
)

// AtProcess is the part of a request that names one.
type AtProcess struct {
	Named
	ID string `path:"id" maxLength:"64"`
}

func (at AtProcess) request(kind op.Kind) op.Request {
	r := at.Named.request(kind)
	r.Name = at.ID
	return r
}

func (d *door) process(ctx context.Context, r op.Request) (*answer[Awaited], error) {
	e, err := d.one(ctx, r)
	if err != nil {
		return nil, err
	}
	return answering(Awaited{e.Processes[0], e.Line}, nil)
}

func (d *door) processRoutes() {
	const all, one = sandboxPath + "/processes", sandboxPath + "/processes/{id}"
	register(d, route{"POST", all, "startProcess", "Start a command in the background"},
		func(ctx context.Context, in *struct {
			Named
			Body ProcessRequest
		}) (*answer[Awaited], error) {
			r := in.request(op.Spawn)
			r.Exec = &in.Body.Exec
			r.Background.KeepAwake = in.Body.KeepAwake
			return d.process(ctx, r)
		}, status(http.StatusCreated))
	register(d, route{"GET", all, "listProcesses", "List the commands that were started in the background"},
		func(ctx context.Context, in *Named) (*answer[ProcessList], error) {
			e, err := d.one(ctx, in.request(op.Processes))
			return answering(ProcessList{listed(e.Processes)}, err)
		})
	register(d, route{"GET", one, "getProcess", "Describe a process"},
		func(ctx context.Context, in *AtProcess) (*answer[Awaited], error) {
			return d.process(ctx, in.request(op.Process))
		})
	register(
		d,
		route{
			"POST",
			one + "/wait",
			"waitForProcess",
			"Wait for a process to exit, to print a line, or for a port to open",
		},
		func(ctx context.Context, in *struct {
			AtProcess
			Body op.Until
		}) (*answer[Awaited], error) {
			r := in.request(op.Wait)
			r.Until = &in.Body
			return d.process(ctx, r)
		},
	)
	register(d, route{"POST", one + "/signal", "signalProcess", "Send a signal to a process and its group"},
		func(ctx context.Context, in *struct {
			AtProcess
			Body *SignalRequest
		}) (*struct{}, error) {
			r := in.request(op.Signal)
			r.Signal = "SIGTERM"
			if in.Body != nil && in.Body.Signal != "" {
				r.Signal = "SIG" + strings.TrimPrefix(strings.ToUpper(in.Body.Signal), "SIG")
			}
			return d.noContent(ctx, r)
		})
	register(
		d,
		route{"POST", one + "/stdin", "writeStdin", "Give a process the body as input"},
		d.writeStdin,
		status(http.StatusNoContent),
	)
	d.api.OpenAPI().Paths[one+"/stdin"].Post.RequestBody = &huma.RequestBody{
		Content: binary("application/octet-stream"),
	}
	register(
		d,
		route{"GET", one + "/logs", "getLogs", "Read a process's output from an offset on"},
		d.logs,
		func(o *huma.Operation) {
			o.Description = "With Accept: text/event-stream it follows the process: stdout and stderr events, " +
				"each a LogChunk, and then one exit or error event."
			o.Responses["200"] = &huma.Response{Description: "OK", Content: content[Logs](d, "application/json")}
			o.Responses["200"].Content["text/event-stream"] = content[LogChunk](d, "")[""]
		},
	)
}

func (d *door) writeStdin(_ context.Context, in *struct {
	AtProcess
	Close bool `query:"close" doc:"End its input after this"`
}) (*huma.StreamResponse, error) {
	return raw(func(x *exchange) error {
		r := in.request(op.Stdin)
		r.Close = in.Close
		r.Duplex = x.r.ContentLength < 0 // so that another node passes it on as it comes
		err := d.Do(x.ctx, caller(x.ctx), r, x, func(op.Event) error { return nil })
		if err == nil {
			x.w.WriteHeader(http.StatusNoContent)
		}
		return err
	})
}

func (d *door) logs(_ context.Context, in *struct {
	AtProcess
	Offset int64 `query:"offset" minimum:"0"`
}) (*huma.StreamResponse, error) {
	return raw(func(x *exchange) error {
		r := in.request(op.Logs)
		r.Offset, r.Stream = in.Offset, x.wantsEvents()
		if r.Stream {
			return d.followLogs(x, r)
		}
		var all *Logs
		err := d.Do(x.ctx, caller(x.ctx), r, nil, func(e op.Event) error {
			if all == nil {
				all = &Logs{Offset: e.Log.Offset}
			} else if e.Log.Offset != all.NextOffset { // the next request will show the gap
				return nil
			}
			all.NextOffset = e.Log.End()
			all.Process = e.Log.Process
			var streams [2]strings.Builder
			for _, output := range e.Log.Outputs {
				if output.Stderr {
					streams[1].Write(output.Data)
				} else {
					streams[0].Write(output.Data)
				}
			}
			all.Stdout, all.Stderr = all.Stdout+streams[0].String(), all.Stderr+streams[1].String()
			return nil
		})
		if err != nil {
			return err
		}
		x.start(http.StatusOK, "application/json")
		return encode(x, all)
	})
}

func (d *door) followLogs(x *exchange, r op.Request) error {
	events := &eventStream{x: x}
	return events.finish(d.Do(x.ctx, caller(x.ctx), r, nil, func(e op.Event) error {
		if e.Started {
			return events.start()
		}
		offset := e.Log.Offset
		for _, output := range e.Log.Outputs {
			if err := events.send(output.Stream(), LogChunk{output.Data, offset}); err != nil {
				return err
			}
			offset += int64(len(output.Data))
		}
		if e.Log.Finished() {
			return events.send("exit", e.Log.Process)
		}
		return nil
	}))
}

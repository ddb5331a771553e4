package commands

import (
	"cmp"
	"context"
	"net/http"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/door/rest"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// Routes adds commands and background processes to the REST door.
func Routes(a *rest.API) {
	const all, one = rest.SandboxPath + "/processes", rest.SandboxPath + "/processes/{id}"
	rest.Register(a, rest.Post(
		rest.SandboxPath+"/exec",
		"exec",
		"Run a command in a sandbox's VM, which is started if need be",
	), serveExec, rest.GivesOutputThen[sandbox.ExecResult]())
	rest.Register(a, rest.Post(all, "startProcess", "Start a command in the background"),
		serveStart, rest.Status(http.StatusCreated))
	rest.Register(a, rest.Get(all, "listProcesses", "List the commands that were started in the background"), serveList)
	rest.Register(a, rest.Get(one, "getProcess", "Describe a process"), serveGet)
	rest.Register(a, rest.Post(one+"/wait", "waitForProcess",
		"Wait for a process to exit, to print a line, or for a port to open"), serveWait)
	rest.Register(a, rest.Post(one+"/signal", "signalProcess", "Send a signal to a process and its group"), serveSignal)
	rest.Register(a, rest.Post(one+"/stdin", "writeStdin", "Write to a process's standard input"),
		serveStdin, rest.Status(http.StatusNoContent), rest.TakesBytes(rest.BytesType))
	rest.Register(a, rest.Get(one+"/logs", "getLogs", "Read a process's output from an offset on"),
		serveLogs, rest.Gives[Logs](rest.JSONType), rest.Gives[LogChunk](rest.EventsType),
		rest.Describe("With Accept: text/event-stream the response follows the process. "+
			"It has stdout and stderr events, each a LogChunk, and then one exit or error event."))
}

type (
	// AtProcess names a process.
	AtProcess struct {
		rest.Named
		ID string `path:"id" maxLength:"64"`
	}
	// A ProcessRequest is an Exec that goes on in the background.
	ProcessRequest struct {
		sandbox.Exec
		KeepAwake bool `json:"keepAwake,omitempty" doc:"Whether to keep the sandbox from sleeping automatically while the process runs"`
	}
	// A ProcessList is oldest first.
	ProcessList struct {
		Processes []sandbox.Process `json:"processes" nullable:"false"`
	}
	// A SignalRequest may be left out.
	SignalRequest struct {
		Signal string `json:"signal,omitempty" maxLength:"16" doc:"The signal to send. The default is SIGTERM"`
	}
	// Logs are what a process has printed so far.
	Logs struct {
		Offset     int64           `json:"offset" doc:"The offset at which this output starts. It is later than the requested offset if that part of the log has been dropped"`
		NextOffset int64           `json:"nextOffset"`
		Stdout     string          `json:"stdout"`
		Stderr     string          `json:"stderr"`
		Process    sandbox.Process `json:"process"`
	}
	// A LogChunk is the data of a stdout or stderr event of a log.
	LogChunk struct {
		Data   []byte `json:"data"`
		Offset int64  `json:"offset" doc:"The offset of the chunk's first byte in the log"`
	}
)

func serveExec(ctx context.Context, in *struct {
	rest.Named
	rest.Keyed
	Body sandbox.Exec
}) (*rest.Streamed, error) {
	return rest.RunToEnd(Exec, in.Target(ctx).WithIdempotencyKey(in.IdempotencyKey), in.Body)
}

func serveStart(ctx context.Context, in *struct {
	rest.Named
	Body ProcessRequest
}) (*rest.JSON[Awaited], error) {
	p, err := Start.Call(
		ctx,
		in.Target(ctx),
		StartInput{in.Body.Exec, sandbox.Background{KeepAwake: in.Body.KeepAwake}},
	)
	return rest.Answer(Awaited{Process: p}, err)
}

func serveList(ctx context.Context, in *rest.Named) (*rest.JSON[ProcessList], error) {
	list, err := List.Call(ctx, in.Target(ctx), op.None{})
	return rest.Answer(ProcessList{rest.NeverNull(list)}, err)
}

func serveGet(ctx context.Context, in *AtProcess) (*rest.JSON[Awaited], error) {
	p, err := Get.Call(ctx, in.Target(ctx), in.ID)
	return rest.Answer(Awaited{Process: p}, err)
}

func serveWait(ctx context.Context, in *struct {
	AtProcess
	Body Until
}) (*rest.JSON[Awaited], error) {
	return rest.Answer(Wait.Call(ctx, in.Target(ctx), WaitInput{in.ID, in.Body}))
}

func serveSignal(ctx context.Context, in *struct {
	AtProcess
	Body *SignalRequest
}) (*rest.NoContent, error) {
	name := strings.ToUpper(cmp.Or(rest.OrZero(in.Body).Signal, "TERM"))
	return nil, Signal.Do(ctx, in.Target(ctx), SignalInput{in.ID, "SIG" + strings.TrimPrefix(name, "SIG")})
}

func serveStdin(_ context.Context, in *struct {
	AtProcess
	Close bool `query:"close" doc:"Close the process's standard input after writing the body"`
}) (*rest.Streamed, error) {
	return rest.Upload(func(ctx context.Context, x *rest.Exchange) error {
		// A body of unknown length is duplex, so that another node passes each part on as it comes.
		streams := op.Streams[op.None]{Body: x, Duplex: x.Request.ContentLength < 0}
		_, err := WriteStdin.Stream(ctx, in.Target(ctx), StdinInput{in.ID, in.Close}, streams)
		return err
	})
}

func serveLogs(_ context.Context, in *struct {
	AtProcess
	Offset int64 `query:"offset" minimum:"0"`
}) (*rest.Streamed, error) {
	return rest.Stream(func(ctx context.Context, x *rest.Exchange) error {
		want := LogsInput{ID: in.ID, Offset: in.Offset, Follow: x.WantsEvents()}
		if want.Follow {
			return x.SendEvents(func(events *rest.Events) error {
				send := func(log sandbox.Log) error { return sendLog(events, log) }
				_, err := ReadLogs.Stream(
					ctx,
					in.Target(ctx),
					want,
					op.Streams[sandbox.Log]{Started: events.Start, Answer: send},
				)
				return err
			})
		}
		var joined joinedLog
		if _, err := ReadLogs.Stream(
			ctx,
			in.Target(ctx),
			want,
			op.Streams[sandbox.Log]{Answer: joined.add},
		); err != nil {
			return err
		}
		return x.SendJSON(joined.result())
	})
}

func sendLog(events *rest.Events, log sandbox.Log) error {
	offset := log.Offset
	for _, output := range log.Outputs {
		if err := events.Send(output.Stream(), LogChunk{output.Data, offset}); err != nil {
			return err
		}
		offset += int64(len(output.Data))
	}
	if log.Finished() {
		return events.Send("exit", log.Process)
	}
	return nil
}

// A joinedLog joins the parts of a log, up to the first gap. The client's next request then shows that gap.
type joinedLog struct {
	logs           *Logs
	stdout, stderr strings.Builder
}

func (j *joinedLog) add(log sandbox.Log) error {
	if j.logs == nil {
		j.logs = &Logs{Offset: log.Offset}
	} else if log.Offset != j.logs.NextOffset {
		return nil
	}
	j.logs.NextOffset = log.End()
	j.logs.Process = log.Process
	for _, output := range log.Outputs {
		if output.Stderr {
			j.stderr.Write(output.Data)
		} else {
			j.stdout.Write(output.Data)
		}
	}
	return nil
}

func (j *joinedLog) result() *Logs {
	j.logs.Stdout = j.stdout.String()
	j.logs.Stderr = j.stderr.String()
	return j.logs
}

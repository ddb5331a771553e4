// Package commands has the operations that run programs in a sandbox's VM: to their end, or in the background.
package commands

import (
	"context"
	"io"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/host"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// Exec runs a command to its end.
var Exec = op.Define(
	op.Traits{Name: "exec", Scope: auth.Run, WhenMissing: op.CreateOnFirstUse},
	op.Steps[sandbox.Exec, op.Finished]{
		Code: func(in *sandbox.Exec) op.Code { return op.Code{Exec: in} },
		Awake: func(ctx context.Context, s *host.Awake, call *op.Call[sandbox.Exec, op.Finished]) error {
			var print func(sandbox.Output) error
			if call.Stream {
				print = host.WhileOwner(ctx, s, call.Print)
			}
			result, err := s.Runs.Exec(ctx, call.In, call.Start, print)
			return call.AnswerOrFail(op.Finished{Exited: &result}, err)
		},
	},
)

// StartInput is a command, and how it runs in the background.
type StartInput struct {
	Exec       sandbox.Exec
	Background sandbox.Background
}

// Start starts a command in the background.
var Start = op.Define(
	op.Traits{Name: "process.start", Scope: auth.Run, WhenMissing: op.CreateOnFirstUse},
	op.Steps[StartInput, sandbox.Process]{
		Code: func(in *StartInput) op.Code { return op.Code{Exec: &in.Exec} },
		Awake: func(ctx context.Context, s *host.Awake, call *op.Call[StartInput, sandbox.Process]) error {
			answer := host.WhileOwner(ctx, s, call.Answer)
			ctx, release := s.UntilStop(ctx)
			defer release()
			p, err := s.Runs.StartProcess(ctx, call.In.Exec, call.In.Background)
			if err != nil {
				return err
			}
			return host.AsOutcomeUnknown(answer(p))
		},
	},
)

// answerFromVM makes the handler of an operation that asks the VM one question.
func answerFromVM[In, Out any](
	ask func(context.Context, *host.Awake, In) (Out, error),
) func(context.Context, *host.Awake, *op.Call[In, Out]) error {
	return func(ctx context.Context, s *host.Awake, call *op.Call[In, Out]) error {
		answer := host.WhileOwner(ctx, s, call.Answer)
		ctx, release := s.UntilStop(ctx)
		defer release()
		out, err := ask(ctx, s, call.In)
		if err != nil {
			return err
		}
		return answer(out)
	}
}

// List lists the commands that were started in the background, oldest first.
var List = op.Define(
	op.Traits{Name: "process.list", Scope: auth.Read, Reads: true},
	op.Steps[op.None, []sandbox.Process]{
		Awake: answerFromVM(func(ctx context.Context, s *host.Awake, _ op.None) ([]sandbox.Process, error) {
			return s.Machine.Processes(ctx)
		}),
	},
)

// Get describes the process with an ID.
var Get = op.Define(op.Traits{Name: "process.get", Scope: auth.Read, Reads: true}, op.Steps[string, sandbox.Process]{
	Awake: answerFromVM(func(ctx context.Context, s *host.Awake, id string) (sandbox.Process, error) {
		return s.Runs.Process(ctx, id)
	}),
})

// SignalInput names a process, and a signal such as "SIGTERM".
type SignalInput struct{ ID, Signal string }

// Signal sends a signal to a process and its group.
var Signal = op.Define(
	op.Traits{Name: "process.signal", Scope: auth.Run, Frees: true, Interactive: true},
	op.Steps[SignalInput, op.None]{
		Audit: func(in SignalInput) op.Audit { return op.Audit{Target: in.ID} },
		Awake: func(ctx context.Context, s *host.Awake, call *op.Call[SignalInput, op.None]) error {
			ctx, release := s.UntilStop(ctx)
			defer release()
			return s.Machine.Signal(ctx, call.In.ID, call.In.Signal)
		},
	},
)

// ResizeInput names a process that has a pseudo-terminal.
type ResizeInput struct {
	ID     string
	Window sandbox.Window
}

// Resize changes the size of a process's pseudo-terminal.
var Resize = op.Define(
	op.Traits{Name: "process.resize", Scope: auth.Run, Interactive: true},
	op.Steps[ResizeInput, op.None]{
		Audit: func(in ResizeInput) op.Audit { return op.Audit{Target: in.ID} },
		Awake: func(ctx context.Context, s *host.Awake, call *op.Call[ResizeInput, op.None]) error {
			ctx, release := s.UntilStop(ctx)
			defer release()
			return s.Machine.Resize(ctx, call.In.ID, call.In.Window)
		},
	},
)

// StdinInput names a process. Close ends the process's input after the body.
type StdinInput struct {
	ID    string
	Close bool
}

// WriteStdin gives the body to a process as its input.
var WriteStdin = op.Define(
	op.Traits{Name: "process.stdin", Scope: auth.Run, Interactive: true},
	op.Steps[StdinInput, op.None]{
		Audit: func(in StdinInput) op.Audit { return op.Audit{Target: in.ID} },
		Awake: writeStdin,
	},
)

func writeStdin(ctx context.Context, s *host.Awake, call *op.Call[StdinInput, op.None]) error {
	ctx, release := s.UntilStop(ctx)
	defer release()
	if _, err := s.Runs.Process(ctx, call.In.ID); err != nil {
		return err
	}
	buffer := make([]byte, 64<<10)
	for ended := false; !ended; {
		n, err := call.Body.Read(buffer)
		ended = err == io.EOF
		if err != nil && !ended {
			return err
		}
		thenClose := ended && call.In.Close
		if n == 0 && !thenClose {
			continue
		}
		if err := s.Machine.Write(ctx, call.In.ID, buffer[:n], thenClose); err != nil {
			return host.AsOutcomeUnknown(err)
		}
	}
	return nil
}

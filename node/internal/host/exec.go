package host

import (
	"context"
	"errors"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

func (s *session) exec(caller context.Context, r op.Request, emit op.Emit) (err error) {
	var result sandbox.ExecResult
	entry := s.desk.Activity.Begin("exec", r.Exec.Line())
	defer func() { showExit(entry, result.ExitCode, result.Exit, err) }()
	ctx, life, done := s.begin(caller, &s.executing)
	defer done()
	if err := s.boot(ctx, "command"); err != nil {
		return err
	}

	var kept sandbox.Capture
	print := kept.Add
	if r.Stream {
		if err := emit(op.Event{Started: true}); err != nil {
			return err
		}
		print = func(output sandbox.Output) error { return emit(op.Event{Output: &output}) }
	}
	result, err = s.machine.Exec(ctx, *r.Exec, func(output sandbox.Output) error {
		entry.Print(output)
		return print(output)
	})
	if err != nil && caller.Err() == nil && s.owned.Context().Err() == nil &&
		(errors.Is(err, sandbox.Interrupted) || err == context.Cause(life.ctx)) {
		result.ExitCode, result.Exit, err = 137, sandbox.Exit{Signal: "SIGKILL", Reason: err.Error()}, nil
	}
	if err := tooLate(errors.Join(err, s.confirm(false))); err != nil {
		return err
	}
	result.Stdout, result.Stderr, result.Truncated, result.Generation = kept.Stdout.String(), kept.Stderr.String(),
		kept.Truncated, s.record().Generation
	return emit(op.Event{Exited: &result})
}

package host

import (
	"context"
	"errors"
	"math"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// Exec runs a command in the VM to its end, and shows it in the activity session. If print is nil, the output is kept
// in the result. Otherwise started is called once the VM is up, and print gets the output as it comes.
func (r *Runs) Exec(
	caller context.Context, exec sandbox.Exec, started func() error, print func(sandbox.Output) error,
) (result sandbox.ExecResult, err error) {
	s := r.s
	entry := s.Terminals.set.Activity.Begin("exec", exec.Line())
	defer func() { showExit(entry, result.ExitCode, result.Exit, err) }()
	ctx, lifetime, done := r.begin(caller, &r.commandCount)
	defer done()
	if err := s.boot(ctx, "command"); err != nil {
		return result, err
	}
	var kept sandbox.Capture
	if print == nil {
		print = kept.Add
	} else if err := started(); err != nil {
		return result, err
	}
	result, err = s.Machine.Exec(ctx, exec, func(output sandbox.Output) error {
		entry.Print(output)
		return print(output)
	})

	// A sleep or a restart kills the command. To a caller who is still there, that is an exit and not an error.
	killed := err != nil && (errors.Is(err, sandbox.Interrupted) || err == context.Cause(lifetime.ctx))
	if killed && caller.Err() == nil && s.owned.Context().Err() == nil {
		result.ExitCode = 137
		result.Exit = sandbox.Exit{Signal: "SIGKILL", Reason: err.Error()}
		err = nil
	}
	if err := errors.Join(err, s.Durability.Confirm(false)); err != nil {
		return result, AsOutcomeUnknown(err)
	}
	result.Stdout = kept.Stdout.String()
	result.Stderr = kept.Stderr.String()
	result.Truncated = kept.Truncated
	result.Generation = s.Record().Generation
	return result, nil
}

// StartProcess starts a command in the background, and shows it in the activity session.
func (r *Runs) StartProcess(ctx context.Context, exec sandbox.Exec, how sandbox.Background) (sandbox.Process, error) {
	s := r.s
	if err := s.boot(ctx, "process"); err != nil {
		return sandbox.Process{}, err
	}
	activity := &s.Terminals.set.Activity
	entry := activity.Begin("background", exec.Line())
	p, err := s.Machine.StartProcess(ctx, exec, how)
	if err != nil {
		showFailure(entry, err)
		return p, AsOutcomeUnknown(err)
	}
	activity.Background(p.ID, entry)
	go s.Terminals.showProcess(p.ID, entry)
	return p, nil
}

// Process describes a background process.
func (r *Runs) Process(ctx context.Context, id string) (sandbox.Process, error) {
	log, err := r.s.Machine.Log(ctx, id, math.MaxInt64, false)
	return log.Process, err
}

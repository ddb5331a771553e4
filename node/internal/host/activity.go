package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates"
	"github.com/sandbar-edge/sandbar/pty"
)

// This file shows runs and commands in the terminal session "activity", where people watch what an agent does.

// Run runs a job, and shows it in the activity session. The output is streamed only if the caller or a viewer waits
// for it. Otherwise it comes with the result, which is cheaper.
func (r *Runs) Run(ctx context.Context, job isolates.Job) (sandbox.Result, error) {
	activity := &r.s.Terminals.set.Activity
	entry := activity.Begin("run", job.Run.Code)
	toCaller := job.Print
	var kept sandbox.Capture
	if toCaller != nil || activity.Watched() {
		job.Print = func(ctx context.Context, output sandbox.Output) {
			entry.Print(output)
			if toCaller != nil {
				toCaller(ctx, output)
			} else {
				kept.Add(output)
			}
		}
	}
	result, err := r.run(ctx, job)
	if job.Print == nil {
		entry.Print(sandbox.Output{Data: []byte(result.Stdout)})
		entry.Print(sandbox.Output{Data: []byte(result.Stderr), Stderr: true})
	} else if toCaller == nil {
		kept.Into(&result)
	}
	showResult(entry, result, err)
	return result, err
}

func showResult(entry *pty.Entry, result sandbox.Result, err error) {
	const maxOutputs, maxValueBytes = 10, 1 << 10
	for _, output := range result.Outputs[:min(len(result.Outputs), maxOutputs)] {
		entry.Print(sandbox.Output{Data: fmt.Appendf(nil, "[%.40s]\n", output.MimeType)})
	}
	switch {
	case err != nil:
		showFailure(entry, err)
	case result.Error != nil:
		entry.Return(true, result.Error.Name+": "+result.Error.Message)
		entry.End(false, result.Error.Code)
	default:
		text := result.Text[:min(len(result.Text), maxValueBytes)]
		asJSON := string(result.Result[:min(len(result.Result), maxValueBytes)])
		if value := cmp.Or(text, asJSON); value != "null" {
			entry.Return(false, value)
		}
		entry.End(true, "done")
	}
}

func showFailure(entry *pty.Entry, err error) {
	if errors.Is(err, context.Canceled) {
		entry.End(false, sandbox.RunCancelled)
		return
	}
	entry.Return(true, sandbox.Public(err).Detail) // Return treats the detail as text, since it may quote a guest.
	entry.End(false, "failed")
}

func showExit(entry *pty.Entry, code int, how sandbox.Exit, err error) {
	if how.Reason != "" {
		entry.Return(true, how.Reason)
	}
	switch {
	case err != nil:
		showFailure(entry, err)
	case how.TimedOut:
		entry.End(false, sandbox.RunTimeout)
	default:
		entry.End(code == 0, fmt.Sprint("exit ", code))
	}
}

// showProcess copies a background process's output into the activity session, until the process or the wake ends.
func (t *Terminals) showProcess(id string, entry *pty.Entry) {
	p, err := entry.Follow(t.s.ctx, func(ctx context.Context, offset int64, wait bool) (sandbox.Log, error) {
		return t.readLog(ctx, id, offset, wait)
	})
	if errors.Is(err, sandbox.NotFound) {
		entry.End(false, "ended with its VM")
	} else if err == nil && p.ExitCode != nil {
		showExit(entry, *p.ExitCode, p.Exit, nil)
	}
}

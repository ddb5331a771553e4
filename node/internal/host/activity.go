package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/pty"
)

// runShown is run, in the activity session. Unless somebody waits for the output, that comes with
// the result, as it would without.
func (s *session) runShown(ctx context.Context, job isolates.Job) (sandbox.Result, error) {
	entry := s.desk.Activity.Begin("run", job.Run.Code)
	print := job.Print
	var kept sandbox.Capture
	if print != nil || s.desk.Activity.Watched() {
		job.Print = func(ctx context.Context, output sandbox.Output) {
			entry.Print(output)
			if print != nil {
				print(ctx, output)
			} else {
				kept.Add(output)
			}
		}
	}
	result, err := s.run(ctx, job)
	if job.Print == nil {
		entry.Print(sandbox.Output{Data: []byte(result.Stdout)})
		entry.Print(sandbox.Output{Data: []byte(result.Stderr), Stderr: true})
	} else if print == nil {
		kept.Into(&result)
	}
	for _, output := range result.Outputs[:min(len(result.Outputs), 10)] {
		entry.Print(sandbox.Output{Data: fmt.Appendf(nil, "[%.40s]\n", output.MimeType)})
	}
	switch {
	case err != nil:
		showFailure(entry, err)
	case result.Error != nil:
		entry.Return(true, result.Error.Name+": "+result.Error.Message)
		entry.End(false, result.Error.Code)
	default:
		if text := cmp.Or(
			result.Text[:min(len(result.Text), 1<<10)],
			string(result.Result[:min(len(result.Result), 1<<10)]),
		); text != "null" {
			entry.Return(false, text)
		}
		entry.End(true, "done")
	}
	return result, err
}

func showFailure(entry *pty.Entry, err error) {
	if errors.Is(err, context.Canceled) {
		entry.End(false, sandbox.RunCancelled)
		return
	}
	entry.Return(true, sandbox.Public(err).Detail) // which may have a guest's words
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

func (s *session) spawnShown(ctx context.Context, r op.Request) (sandbox.Process, error) {
	entry := s.desk.Activity.Begin("background", r.Exec.Line())
	p, err := s.machine.StartProcess(ctx, *r.Exec, r.Background)
	if err != nil {
		showFailure(entry, err)
		return p, err
	}
	s.desk.Activity.Background(p.ID, entry)
	go s.showProcess(p.ID, entry)
	return p, nil
}

func (s *session) showProcess(id string, entry *pty.Entry) {
	p, err := entry.Follow(s.ctx, func(ctx context.Context, offset int64, wait bool) (sandbox.Log, error) {
		return s.readLog(ctx, id, offset, wait)
	})
	if errors.Is(err, sandbox.NotFound) {
		entry.End(false, "ended with its VM")
	} else if err == nil && p.ExitCode != nil {
		showExit(entry, *p.ExitCode, p.Exit, nil)
	}
}

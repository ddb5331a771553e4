package host

import (
	"context"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates"
)

// runInVM is for a run that holds the turn, or is fresh.
func (s *session) runInVM(ctx context.Context, job isolates.Job) (sandbox.Result, error) {
	language, err := s.h.Languages.Find(job.Run.Language)
	if err != nil {
		return sandbox.Result{}, err
	}
	if err := s.boot(ctx, "run"); err != nil {
		return sandbox.Result{}, err
	}
	result, err := printing(ctx, job, func(print func(sandbox.Output) error) (sandbox.Result, error) {
		return s.machine.Run(ctx, language, job.Run, print)
	})
	s.keepCharts(result.Outputs)
	return result, tooLate(err)
}

// printing gives a run's output to the job, or else keeps it in the result, within the limit for each.
func printing(
	ctx context.Context,
	job isolates.Job,
	run func(print func(sandbox.Output) error) (sandbox.Result, error),
) (sandbox.Result, error) {
	var kept sandbox.Capture
	print := kept.Add
	sent := map[bool]int{}
	if job.Print != nil {
		print = func(output sandbox.Output) error {
			sent[output.Stderr] += len(output.Data)
			if sent[output.Stderr] > sandbox.MaxStreamBytes {
				kept.Truncated = true
			} else {
				job.Print(ctx, output)
			}
			return nil
		}
	}
	result, err := run(print)
	kept.Into(&result)
	return result, err
}

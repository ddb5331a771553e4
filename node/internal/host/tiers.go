package host

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates"
	"github.com/sandbar-edge/sandbar/placement"
)

// This file sends each run to its tier: a V8 isolate or the sandbox's VM. Commands always go to the VM.

// A tier is where a run executes.
type tier int

const (
	isolateTier tier = iota
	vmTier
)

// chooseTier is the one place that picks the tier for a run, with or without a sandbox.
func chooseTier(run *sandbox.Run, spec sandbox.Spec) (tier, error) {
	inVM, err := run.InVM(spec)
	if inVM {
		return vmTier, err
	}
	return isolateTier, err
}

// runInTier is for a job that has its context's turn, or that is fresh and needs no turn.
func (r *Runs) runInTier(ctx context.Context, lifetime *lifetime, job isolates.Job) (result sandbox.Result, err error) {
	s := r.s
	files := s.files.Workspace(ctx) // An interrupt does not cut a file operation short.
	ctx, done := r.interrupts.interruptible(ctx, job.Run.Context)
	defer done()
	spec := s.Record().Spec
	tier, err := chooseTier(&job.Run, spec)
	if err := cmp.Or(s.owned.Check(ctx), err); err != nil {
		return result, err
	}
	job.Run.Env = sandbox.MergeMaps(spec.Env, job.Run.Env)
	switch tier {
	case vmTier:
		result, err = r.runInVM(ctx, job)
	case isolateTier:
		result, err = r.runInIsolate(ctx, lifetime, files, job)
		r.isolateMicroseconds.Add(int64(1000 * result.Usage.CPUMs))
	}
	result.Generation = s.Record().Generation
	return result, err
}

func tenantOf(record *placement.Record) isolates.Tenant {
	if record.Spec.Isolation == "shared" {
		return isolates.Tenant{Namespace: record.Namespace}
	}
	return isolates.Tenant{Namespace: record.Namespace, Alone: record.ID}
}

func (r *Runs) runInIsolate(
	ctx context.Context, lifetime *lifetime, files sandbox.Workspace, job isolates.Job,
) (sandbox.Result, error) {
	s := r.s
	tenant := tenantOf(s.Record())
	tenant.Python = job.Run.Python()
	s.Host.capCPU(tenant.Namespace, &job.Run)
	job.Files = func() sandbox.Workspace { return files }
	job.FilesVersion = fmt.Sprint(files.Version())
	if s.Machine.Running() { // The VM's processes may have changed files that the tree has not seen yet.
		job.FilesVersion = rand.Text()
	}
	if job.Run.Fresh {
		return s.Host.Isolates.RunOnce(ctx, tenant, job)
	}
	return r.runWithVariables(ctx, lifetime, tenant, job)
}

// capCPU gives a run in an isolate one minute's worth of its namespace's quota at most, since the run is charged
// only when it ends.
func (h *Host) capCPU(namespace string, run *sandbox.Run) {
	if limit := int(h.Registry.Policies.Get(namespace).CPUMsPerMinute); limit > 0 {
		run.CPUMs = min(limit, cmp.Or(run.CPUMs, limit))
	}
}

func (r *Runs) runInVM(ctx context.Context, job isolates.Job) (sandbox.Result, error) {
	s := r.s
	language, err := s.Host.Languages.Find(job.Run.Language)
	if err != nil {
		return sandbox.Result{}, err
	}
	if err := s.boot(ctx, "run"); err != nil {
		return sandbox.Result{}, err
	}
	result, err := withOutput(ctx, job, func(print func(sandbox.Output) error) (sandbox.Result, error) {
		return s.Machine.Run(ctx, language, job.Run, print)
	})
	keepCharts(s, result.Outputs)
	return result, AsOutcomeUnknown(err)
}

// withOutput gives the output of a run in a VM to the job's Print, or else keeps it in the result. Each way has its
// limit.
func withOutput(
	ctx context.Context, job isolates.Job, run func(print func(sandbox.Output) error) (sandbox.Result, error),
) (sandbox.Result, error) {
	var kept sandbox.Capture
	print := kept.Add
	if job.Print != nil {
		sent := map[bool]int{} // The key is true for stderr.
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

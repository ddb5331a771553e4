package runs

import (
	"cmp"
	"context"
	"net/http"

	"github.com/sandbar-edge/sandbar/internal/egress"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates"
	"github.com/sandbar-edge/sandbar/node/internal/host"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// An execution is one run in progress, on the node that carries it out.
type execution struct {
	host    *host.Host
	request op.Envelope
	job     isolates.Job
	changed host.ChangedPaths
	// egress returns the run's way to the network.
	egress func() *egress.Client

	// These functions send events to the caller. Call them only through caller.send.
	start  func() error
	print  func(sandbox.Output) error
	answer func(op.Finished) error
	caller *caller
}

func newExecution[In any](h *host.Host, call *op.Call[In, op.Finished], run sandbox.Run) *execution {
	e := &execution{
		host:    h,
		request: call.Envelope,
		job:     isolates.Job{Run: run},
		start:   call.Start,
		print:   call.Print,
		answer:  call.Answer,
		caller:  &caller{sendCall: call.CallBinding},
	}
	if call.Duplex {
		e.caller.returns = call.Body
	}
	return e
}

// A runner runs a job in the tier that the job needs.
type runner func(context.Context, isolates.Job) (sandbox.Result, error)

func (e *execution) run(ctx context.Context, run runner) error {
	defer e.caller.hangUp()
	policy := e.host.Registry.Policies.Get(e.request.Key.Namespace)
	if err := checkBindingsAreAnswered(e.job.Run.Bindings, policy.Bindings, e.request.Duplex); err != nil {
		return err
	}
	e.job.Imports = policy.AllowImports
	e.job.Fetch = func(r *http.Request) (*http.Response, error) { return e.egress().Fetch(r) }
	e.job.Call = e.callBinding
	if e.request.Stream {
		if err := e.caller.send(e.start); err != nil {
			return err
		}
		run = streaming(run, func(output sandbox.Output) error {
			return e.caller.send(func() error { return e.print(output) })
		})
	}
	result, err := run(ctx, e.job)
	if err != nil && result.Usage.WallMs == 0 {
		return err
	}
	// A run may have finished and still fail, for instance in its commit. The pipeline then meters and audits the
	// result, and gives the caller only the error.
	e.caller.hangUp()
	return cmp.Or(err, e.answer(op.Finished{Result: &result, Changed: e.changed.Take()}))
}

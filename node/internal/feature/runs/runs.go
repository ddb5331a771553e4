// Package runs has the operations that run code, in a sandbox or in a throwaway isolate.
//
// A handler here builds an isolates.Job: the code, its way to the network, its bindings and where its output goes. The
// host then picks the tier, and runs the job.
package runs

import (
	"context"

	"github.com/sandbar-edge/sandbar/internal/egress"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/host"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// Run runs code in a sandbox, which keeps the variables and the files.
var Run = op.Define(
	op.Traits{Name: "run", Scope: auth.Run, WhenMissing: op.CreateOnFirstUse},
	op.Steps[sandbox.Run, op.Finished]{
		Code:  func(in *sandbox.Run) op.Code { return op.Code{Run: in} },
		Awake: runInSandbox,
	},
)

func runInSandbox(ctx context.Context, s *host.Awake, call *op.Call[sandbox.Run, op.Finished]) error {
	defer s.ResumeVM()
	if err := s.Runs.Admit(call.In); err != nil {
		return err
	}
	e := newExecution(s.Host, call, call.In)
	e.egress = func() *egress.Client { return s.Egress }
	e.print = host.WhileOwner(ctx, s, call.Print)
	e.job.Changed = e.changed.Add
	return e.run(ctx, s.Runs.Run)
}

// OnceInput is code to run without a sandbox. Of its Settings, only the network is used.
type OnceInput struct {
	Run      sandbox.Run
	Settings sandbox.Patch
}

// RunOnce runs code in a fresh isolate or VM on the node where the request enters.
var RunOnce = op.Define(
	op.Traits{Name: "run.once", Scope: auth.Run, WithoutSandbox: true},
	op.Steps[OnceInput, op.Finished]{
		Code:     func(in *OnceInput) op.Code { return op.Code{Run: &in.Run} },
		Settings: func(in *OnceInput) *sandbox.Patch { return &in.Settings },
		OnHost:   runOnce,
	},
)

func runOnce(ctx context.Context, h *host.Host, call *op.Call[OnceInput, op.Finished]) error {
	oneShot, err := h.NewOneShot(call.Key.Namespace, &call.In.Run, call.In.Settings.Set.Network)
	if err != nil {
		return err
	}
	e := newExecution(h, call, call.In.Run)
	e.egress = oneShot.Egress
	return e.run(ctx, oneShot.Run)
}

// Interrupt cancels the runs that are in progress in the context with a name.
var Interrupt = op.Define(op.Traits{Name: "run.interrupt", Scope: auth.Run, Frees: true}, op.Steps[string, op.None]{
	Audit: op.AuditInput,
	Owned: func(_ context.Context, s *host.Owned, call *op.Call[string, op.None]) error {
		s.Interrupt(call.In)
		return nil
	},
})

// ListContexts lists the sets of variables in a sandbox's VM, oldest first.
var ListContexts = op.Define(
	op.Traits{Name: "context.list", Scope: auth.Read, Reads: true},
	op.Steps[op.None, []sandbox.Context]{
		Awake: func(ctx context.Context, s *host.Awake, call *op.Call[op.None, []sandbox.Context]) error {
			ctx, release := s.UntilStop(ctx)
			defer release()
			return call.AnswerOrFail(s.Machine.Contexts(ctx))
		},
	},
)

// DropInput names a context. A Language limits the drop to the context's interpreter for that language.
type DropInput struct{ Context, Language string }

// DropContext drops a context's variables in the VM.
var DropContext = op.Define(
	op.Traits{Name: "context.delete", Scope: auth.Run, Frees: true},
	op.Steps[DropInput, op.None]{
		Audit: func(in DropInput) op.Audit { return op.Audit{Target: in.Context} },
		Awake: func(ctx context.Context, s *host.Awake, call *op.Call[DropInput, op.None]) error {
			ctx, release := s.UntilStop(ctx)
			defer release()
			return s.Runs.DropContext(ctx, call.In.Context, call.In.Language)
		},
	},
)

// ListCharts answers with the latest images that runs have made, whose IDs sort after the input.
var ListCharts = op.Define(
	op.Traits{Name: "chart.list", Scope: auth.Read, Reads: true},
	op.Steps[string, []sandbox.Chart]{
		Owned: func(ctx context.Context, s *host.Owned, call *op.Call[string, []sandbox.Chart]) error {
			return call.AnswerOrFail(s.Charts(ctx, call.In))
		},
	},
)

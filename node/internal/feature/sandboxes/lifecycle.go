package sandboxes

import (
	"cmp"
	"context"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/host"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// SleepInput says whether requests in progress are cancelled at once, or first get a few seconds to finish.
type SleepInput struct{ AtOnce bool }

// Sleep commits a sandbox's files, saves its VM and drops its variables.
var Sleep = op.Define(
	op.Traits{Name: "sandbox.sleep", Scope: auth.Write, Frees: true},
	op.Steps[SleepInput, *sandbox.Sandbox]{
		Owned: func(ctx context.Context, s *host.Owned, call *op.Call[SleepInput, *sandbox.Sandbox]) error {
			if err := s.Sleep(ctx, call.In.AtOnce); err != nil {
				return err
			}
			record, err := op.FindRecord(ctx, s.Host.Registry.Sandboxes, call.Key)
			if err != nil {
				return err
			}
			return call.Answer(s.Host.Describe(record))
		},
	},
)

// Wake wakes a sandbox, and lets the processes that slept with it go on.
var Wake = op.Define(op.Traits{Name: "sandbox.wake", Scope: auth.Read, Reads: true}, op.Steps[op.None, op.None]{
	Awake: func(ctx context.Context, s *host.Awake, _ *op.Call[op.None, op.None]) error {
		ctx, release := s.UntilStop(ctx)
		defer release()
		return s.Machine.Wake(ctx)
	},
})

// describeAfter makes the handler of an operation that changes an awake sandbox, and then describes that sandbox.
func describeAfter[In any](
	change func(context.Context, *host.Awake, In) error,
) func(context.Context, *host.Awake, *op.Call[In, *sandbox.Sandbox]) error {
	return func(ctx context.Context, s *host.Awake, call *op.Call[In, *sandbox.Sandbox]) error {
		if err := change(ctx, s, call.In); err != nil {
			return err
		}
		return call.Answer(s.Describe(ctx))
	}
}

// A RestartRequest may be left out.
type RestartRequest struct {
	ResetSystem bool `json:"resetSystem,omitempty" doc:"Whether to also reset every file outside /workspace to the template's state"`
}

// Restart ends a sandbox's runs, variables and processes.
var Restart = op.Define(
	op.Traits{Name: "sandbox.restart", Scope: auth.Write, Frees: true},
	op.Steps[RestartRequest, *sandbox.Sandbox]{
		Awake: describeAfter(
			func(_ context.Context, s *host.Awake, in RestartRequest) error { return s.Restart(in.ResetSystem) },
		),
	},
)

// Commit makes every write so far durable.
var Commit = op.Define(op.Traits{Name: "sandbox.commit", Scope: auth.Write}, op.Steps[op.None, *sandbox.Sandbox]{
	Awake: describeAfter(
		func(ctx context.Context, s *host.Awake, _ op.None) error { return s.Durability.CommitAll(ctx) },
	),
})

// A MoveRequest has one of its fields.
type MoveRequest struct {
	Region string `json:"region,omitempty" maxLength:"64"`
	Node   string `json:"node,omitempty" maxLength:"64"`
}

// Move gives a sandbox to another node.
var Move = op.Define(op.Traits{Name: "sandbox.move", Scope: auth.Write}, op.Steps[MoveRequest, *sandbox.Sandbox]{
	Validate: func(in *MoveRequest) error {
		if (in.Node == "") == (in.Region == "") {
			return sandbox.Invalid.Errorf("give either a region or a node to move to")
		}
		return nil
	},
	Audit: func(in MoveRequest) op.Audit { return op.Audit{Target: cmp.Or(in.Node, in.Region)} },
	Owned: func(ctx context.Context, s *host.Owned, call *op.Call[MoveRequest, *sandbox.Sandbox]) error {
		record, err := s.Move(ctx, call.In.Node, call.In.Region)
		if err != nil {
			return err
		}
		return call.Answer(s.Host.Describe(record))
	},
})

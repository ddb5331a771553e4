package sandboxes

import (
	"cmp"
	"context"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/host"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/placement"
)

// ForkInput names the new sandbox, and says how its spec differs.
type ForkInput struct {
	Name  string
	Patch sandbox.Patch
}

// Fork makes a sandbox with the same spec, files and processes. It reads one sandbox, and writes another.
var Fork = op.Define(op.Traits{Name: "sandbox.fork", Scope: auth.Read}, op.Steps[ForkInput, *sandbox.Sandbox]{
	Validate: func(in *ForkInput) error { return sandbox.CheckName(in.Name) },
	Authorize: func(c auth.Caller, name string, in ForkInput) error {
		return cmp.Or(c.May(auth.Read, name), c.May(auth.Write, in.Name))
	},
	Settings: func(in *ForkInput) *sandbox.Patch { return &in.Patch },
	Audit:    func(in ForkInput) op.Audit { return op.Audit{Target: in.Name} },
	Awake: func(_ context.Context, s *host.Awake, call *op.Call[ForkInput, *sandbox.Sandbox]) error {
		fork, err := s.Fork(call.In.Name, call.In.Patch)
		if err != nil {
			return err
		}
		return call.Answer(s.Host.Describe(fork))
	},
})

// CreateSnapshot saves the files and the processes as they are now. Its input is the snapshot's label.
var CreateSnapshot = op.Define(
	op.Traits{Name: "snapshot.create", Scope: auth.Write},
	op.Steps[string, sandbox.Snapshot]{
		Audit: op.AuditInput,
		Awake: func(_ context.Context, s *host.Awake, call *op.Call[string, sandbox.Snapshot]) error {
			return call.AnswerOrFail(s.Snapshot(call.In))
		},
	},
)

// ListSnapshots lists a sandbox's snapshots, oldest first.
var ListSnapshots = op.Define(
	op.Traits{Name: "snapshot.list", Scope: auth.Read, Reads: true},
	op.Steps[op.None, []sandbox.Snapshot]{
		Owned: func(_ context.Context, s *host.Owned, call *op.Call[op.None, []sandbox.Snapshot]) error {
			var list []sandbox.Snapshot
			for _, saved := range s.Record().Snapshots {
				list = append(list, saved.Snapshot)
			}
			return call.Answer(list)
		},
	},
)

// DeleteSnapshot deletes the snapshot with an ID.
var DeleteSnapshot = op.Define(
	op.Traits{Name: "snapshot.delete", Scope: auth.Write, Frees: true},
	op.Steps[string, op.None]{
		Audit: op.AuditInput,
		Owned: func(_ context.Context, s *host.Owned, call *op.Call[string, op.None]) error {
			s.MarkUsed()
			return s.Change(func(owned *placement.Owned) error { return owned.DropSnapshot(call.In) })
		},
	},
)

// RestoreSnapshot rolls the files and the processes back to the snapshot with an ID.
var RestoreSnapshot = op.Define(
	op.Traits{Name: "snapshot.restore", Scope: auth.Write},
	op.Steps[string, *sandbox.Sandbox]{
		Audit: op.AuditInput,
		Awake: describeAfter(func(_ context.Context, s *host.Awake, id string) error { return s.Restore(id) }),
	},
)

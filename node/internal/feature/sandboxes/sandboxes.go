// Package sandboxes has the operations on a sandbox as a whole: its creation, its spec, its sleep, its snapshots, its
// forks and its deletion. It also lists sandboxes, and deletes those that have expired.
package sandboxes

import (
	"context"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/host"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/placement"
)

// Created is the answer of Create. New is false if the sandbox existed already.
type Created struct {
	Sandbox *sandbox.Sandbox
	New     bool
}

// Create creates a sandbox with the spec in a patch's Set, or checks that the sandbox exists with that spec.
var Create = op.Define(
	op.Traits{
		Name:        "sandbox.create",
		Scope:       auth.Write,
		WhenMissing: op.CreateWithSettings,
		Retry:       op.RetryUntilAnswered,
	},
	op.Steps[sandbox.Patch, Created]{
		Settings: func(in *sandbox.Patch) *sandbox.Patch { return in },
		FromRecord: func(h *host.Host, record *placement.Record, created bool) Created {
			return Created{h.Describe(record), created}
		},
		Owned: func(_ context.Context, s *host.Owned, call *op.Call[sandbox.Patch, Created]) error {
			record := s.Record()
			if err := record.Agrees(call.In.Set); err != nil {
				return err
			}
			if err := s.Touch(); err != nil {
				return err
			}
			return call.Answer(Created{Sandbox: s.Host.Describe(record)})
		},
	},
)

// Get describes a sandbox, and does not wake it.
var Get = op.Define(op.Traits{Name: "sandbox.get", Scope: auth.Read, Reads: true}, op.Steps[op.None, *sandbox.Sandbox]{
	FromRecord: func(h *host.Host, record *placement.Record, _ bool) *sandbox.Sandbox { return h.Describe(record) },
	Owned: func(ctx context.Context, s *host.Owned, call *op.Call[op.None, *sandbox.Sandbox]) error {
		return call.Answer(s.Describe(ctx))
	},
})

// UpdateInput has changes to a spec.
type UpdateInput struct {
	Patch sandbox.Patch
	// KeepNetwork says that the patch is the spec that a client sends by habit. Such a patch neither changes a pinned
	// network nor pins one.
	KeepNetwork bool
}

// Update merges changes into a sandbox's spec.
var Update = op.Define(op.Traits{Name: "sandbox.update", Scope: auth.Write}, op.Steps[UpdateInput, *sandbox.Sandbox]{
	Validate: func(in *UpdateInput) error {
		changesNetwork := in.Patch.Set.Network != nil || in.Patch.Extend != nil
		in.Patch.PinNetwork = changesNetwork && !in.KeepNetwork
		return nil
	},
	Settings: func(in *UpdateInput) *sandbox.Patch { return &in.Patch },
	Owned: func(_ context.Context, s *host.Owned, call *op.Call[UpdateInput, *sandbox.Sandbox]) error {
		if err := s.Update(call.In.Patch); err != nil {
			return err
		}
		return call.Answer(s.Host.Describe(s.Record()))
	},
})

// Set is Update for a caller that only sets fields of the spec.
func Set(ctx context.Context, to op.Target, fields sandbox.Spec) error {
	return Update.Do(ctx, to, UpdateInput{Patch: sandbox.Patch{Set: fields}})
}

// Delete deletes a sandbox with its files and snapshots.
var Delete = op.Define(
	op.Traits{Name: "sandbox.delete", Scope: auth.Write, Frees: true, Deletes: true, WhenMissing: op.Succeed},
	op.Steps[op.None, op.None]{
		OnHost: func(ctx context.Context, h *host.Host, call *op.Call[op.None, op.None]) error {
			return h.Delete(ctx, call.Key)
		},
	},
)

// GetMetrics answers with what a sandbox uses now, and does not wake it.
var GetMetrics = op.Define(
	op.Traits{Name: "sandbox.metrics", Scope: auth.Read, Reads: true},
	op.Steps[op.None, sandbox.Metrics]{
		Owned: func(_ context.Context, s *host.Owned, call *op.Call[op.None, sandbox.Metrics]) error {
			return call.Answer(s.Metrics())
		},
	},
)

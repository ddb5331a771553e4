package host

import (
	"context"
	"errors"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement"
	"github.com/sandbar-edge/sandbar/storage"
)

// sleepGrace lets requests in progress finish before a sleep or a move that a caller has asked for.
const sleepGrace = 5 * time.Second

// An Owned is a sandbox of this node's that may be asleep. None of its methods wakes the sandbox.
type Owned struct {
	Host  *Host
	key   sandbox.Key
	owned *placement.Owned
}

// Own returns a sandbox of this node's. It fails with sandbox.StaleOwner if the sandbox is not this node's.
func (h *Host) Own(ctx context.Context, key sandbox.Key) (*Owned, error) {
	owned, err := h.Registry.Ownership.Own(ctx, key)
	if err != nil {
		return nil, err
	}
	return &Owned{h, key, owned}, nil
}

// Record returns the sandbox's record as this node last saw it.
func (o *Owned) Record() *placement.Record { return o.owned.Record() }

// Describe returns the sandbox as clients see it, with its replicas up to date.
func (o *Owned) Describe(ctx context.Context) *sandbox.Sandbox {
	return o.Host.Describe(o.owned.Described(ctx))
}

// Change has the cluster change the sandbox's record. If the node loses its quorum meanwhile, the error is
// outcome_unknown.
func (o *Owned) Change(change func(*placement.Owned) error) error {
	return o.Host.whileQuorum(outcomeUnknown, func() error { return change(o.owned) })
}

// MarkUsed restarts the idle clocks of a sandbox that is awake. For a sleeping sandbox, any Change does that.
func (o *Owned) MarkUsed() { o.Host.markUsed(o.key) }

// Touch restarts the idle clocks, whether the sandbox is awake or asleep.
func (o *Owned) Touch() error {
	_, expires := o.Record().Spec.DeleteAfter.Value()
	if o.Host.markUsed(o.key) || !expires {
		return nil
	}
	return o.Host.whileQuorum(context.Cause, func() error { return o.owned.Patch(sandbox.Patch{}) })
}

// Update changes the spec. Connections that a new network forbids are closed.
func (o *Owned) Update(patch sandbox.Patch) error {
	o.MarkUsed()
	return o.Change(func(owned *placement.Owned) error {
		err := owned.Patch(patch)
		changesNetwork := patch.Set.Network != nil || patch.Extend != nil
		if s := o.Host.ifAwake(o.key); s != nil && changesNetwork {
			s.Egress.Review()
		}
		return err
	})
}

// Sleep puts the sandbox to sleep. Unless atOnce is set, requests in progress get a few seconds to finish.
func (o *Owned) Sleep(ctx context.Context, atOnce bool) error {
	order := stopOrder{why: "the sandbox was put to sleep", grace: sleepGrace}
	if atOnce {
		order.grace = 0
	}
	return o.Host.whileQuorum(outcomeUnknown, func() error { return o.Host.stop(ctx, o.key, order) })
}

// Move gives the sandbox to the node with a name, or to a node in a region, and returns the new record.
func (o *Owned) Move(ctx context.Context, node, region string) (*placement.Record, error) {
	to, err := o.owned.Destination(node, region)
	if err != nil || to == o.Host.Registry.Members.Self().ID {
		return o.Record(), err
	}
	var moved *placement.Record
	err = o.Host.whileQuorum(outcomeUnknown, func() (err error) {
		moved, err = o.Host.move(ctx, o.key, to, nil)
		return err
	})
	if err != nil {
		return nil, err // The move may still be going on, so moved must not be read.
	}
	return moved, nil
}

// Interrupt cancels the runs that are in progress in a context.
func (o *Owned) Interrupt(contextName string) {
	if s := o.Host.ifAwake(o.key); s != nil {
		s.Runs.interrupts.interrupt(contextName)
	}
}

// Metrics returns what the sandbox uses now, which is nothing while it sleeps.
func (o *Owned) Metrics() sandbox.Metrics {
	now := sandbox.Metrics{Time: time.Now().UTC()}
	if s := o.Host.ifAwake(o.key); s != nil {
		microseconds := s.Runs.isolateMicroseconds.Load() + s.Machine.CPUUsed().Microseconds()
		now.CPUMs = float64(microseconds) / 1000
		now.MemoryBytes = s.memoryHeld()
	}
	return now
}

// ReadFiles calls read with the sandbox's files, which read must not change.
func (o *Owned) ReadFiles(ctx context.Context, read func(*storage.Workspace) error) error {
	h := o.Host
	if s := h.ifAwake(o.key); s != nil {
		err := read(s.tree)
		if errors.Is(err, sandbox.Interrupted) && s.ctx.Err() != nil {
			return errHandedOver // The sandbox is stopping, and the next try will find it asleep.
		}
		return err
	}
	// The sandbox may have committed and slept since o was made, so its record is read again.
	owned, err := h.Registry.Ownership.Own(ctx, o.key)
	if err != nil {
		return err
	}
	tree, err := h.Storage.Workspace(headOf(owned.Record()), nil, storage.Options{})
	if err != nil {
		return err
	}
	defer tree.Close()
	return read(tree)
}

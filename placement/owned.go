package placement

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// An Owned is this node's ownership of one sandbox. Each of its commands is repeated until the outcome is known, so a
// command waits for as long as there is no quorum. A command that fails with StaleOwner has had no effect.
type Owned struct {
	ownership *Ownership
	fence     state.Fence
	ctx       context.Context
	end       context.CancelCauseFunc
	record    atomic.Pointer[Record]
	// replicas, if set, are more recent than the replicas in record.
	replicas atomic.Pointer[replicasAsOf]
}

// replicasAsOf holds a store's replicas, and the value of State.ReplicaChanges when they were read.
type replicasAsOf struct {
	sandbox.Replicas
	replicaChanges uint64
}

// Release ends the ownership that Wake returned.
func (o *Owned) Release() { o.ownership.sandboxes.awake.release(o) }

// Record returns the sandbox's record. Its head and replicas may be out of date.
func (o *Owned) Record() *Record { return o.record.Load() }

// Described is like Record, but with current replicas, which the leader may change at any time. It asks the leader only
// if the replicas of some store have changed, and waits only briefly.
func (o *Owned) Described(ctx context.Context) *Record {
	record := *o.Record()
	known := o.replicas.Load()
	if known == nil {
		return &record
	}
	if known.replicaChanges < o.ownership.lease.replicaChanges.Load() {
		ctx, cancel := context.WithTimeout(ctx, renewEvery)
		defer cancel()
		if outcome, err := o.ownership.client.request(ctx, state.Command{Find: &o.fence.Key}); err == nil &&
			outcome.Record != nil {
			known = &replicasAsOf{outcome.Record.Replicas, outcome.ReplicaChanges}
			o.replicas.Store(known)
		}
	}
	record.Replicas = known.Replicas
	return &record
}

// Context ends when this node may no longer act for the sandbox. Work that writes
// or reaches the network must run under it.
func (o *Owned) Context() context.Context { return o.ctx }

// Check returns nil if no other node can have owned the sandbox up to now. Call it after a read, and before answering
// with the result. While the lease has lapsed, Check waits.
func (o *Owned) Check(ctx context.Context) error { return o.ownership.lease.await(ctx, o.ctx) }

// handleError ends the ownership if a command's error shows that it is over. If an earlier attempt at the command may
// have been applied, the error becomes OutcomeUnknown.
func (o *Owned) handleError(err error) error {
	stale := errors.Is(err, sandbox.StaleOwner)
	if stale {
		o.end(sandbox.NotOwner(o.fence.Key))
	}
	if errors.Is(err, errOutcomeUnknown) && (stale || errors.Is(err, sandbox.ErrShuttingDown)) {
		return sandbox.OutcomeUnknown.Errorf(
			"the node lost sandbox %q during the request, which may or may not have had its effect; "+
				"check before repeating it",
			o.fence.Name,
		)
	}
	return err
}

// Commit makes root the head with the given sequence number, unless the replicas have changed from version. In both
// cases it returns the present replicas.
func (o *Owned) Commit(
	sequence uint64,
	root sandbox.Hash,
	bytes int64,
	version uint64,
) (_ sandbox.Replicas, committed bool, _ error) {
	head := state.Head{Sequence: sequence, Root: root}
	outcome, err := o.ownership.client.submit(
		o.ownership.ctx,
		state.Command{Commit: &state.Commit{Fence: o.fence, Head: head, Bytes: bytes, Replicas: version}},
	)
	if errors.Is(err, state.ReplicasChanged) {
		return *outcome.Replicas, false, nil
	}
	if err != nil {
		return sandbox.Replicas{}, false, o.handleError(err)
	}
	o.ownership.usage.note(o.fence.Namespace, outcome.StorageUsage)
	o.replicas.Store(&replicasAsOf{*outcome.Replicas, outcome.ReplicaChanges})
	return *outcome.Replicas, true, nil
}

func (o *Owned) act(a state.Act) (state.Outcome, error) {
	serial, done := o.ownership.sandboxes.awake.takeTurn(o.fence.Key)
	defer done()
	a.Fence = o.fence
	a.Serial = serial
	outcome, err := o.ownership.client.submit(o.ownership.ctx, state.Command{Act: &a})
	o.ownership.usage.note(o.fence.Namespace, outcome.StorageUsage)
	if record := o.ownership.sandboxes.noteRoute(outcome.Record); record != nil {
		for _, holder := range []*Owned{o, o.ownership.sandboxes.awake.get(o.fence.Key)} {
			if holder != nil && holder.fence == o.fence {
				holder.record.Store(record)
			}
		}
	}
	return outcome, o.handleError(err)
}

func (o *Owned) do(a state.Act) error {
	_, err := o.act(a)
	return err
}

// Sleep records that the sandbox holds no variables, and whether any were lost.
func (o *Owned) Sleep(lost bool, idleSince time.Time) error {
	return o.do(state.Act{Sleep: &state.Sleep{Lost: lost, IdleSince: idleSince.UTC()}})
}

// Reset records that the sandbox's variables were lost.
func (o *Owned) Reset() error { return o.do(state.Act{Reset: true}) }

// UseDriver records the driver that will run the sandbox's VM.
func (o *Owned) UseDriver(name string) error { return o.do(state.Act{Driver: name}) }

// Expose gives a port a preview, or changes whether the preview is public.
func (o *Owned) Expose(port int, public bool) error {
	return o.do(state.Act{Expose: &sandbox.Exposed{Port: port, Public: public, Nonce: sandbox.NewID()}})
}

// Unexpose removes a port's preview, if it has one.
func (o *Owned) Unexpose(port int) error { return o.do(state.Act{Unexpose: port}) }

// RevokeTickets revokes every terminal ticket that has been issued for the sandbox.
func (o *Owned) RevokeTickets() error { return o.do(state.Act{Revoke: true}) }

// Patch changes the spec.
func (o *Owned) Patch(patch sandbox.Patch) error { return o.do(state.Act{Patch: &patch}) }

// DropSnapshot forgets a snapshot, if it exists.
func (o *Owned) DropSnapshot(id string) error { return o.do(state.Act{DropSnapshot: id}) }

// Delete removes the sandbox's record.
func (o *Owned) Delete() error {
	err := o.do(state.Act{Delete: true})
	if err == nil {
		o.ownership.sandboxes.onDelete(o.fence.ID)
	}
	return err
}

// Move gives the sandbox, which must be asleep, to another node.
func (o *Owned) Move(node string) error { return o.do(state.Act{Move: node}) }

// Snapshot records a root as a new snapshot.
func (o *Owned) Snapshot(label string, root sandbox.Hash, bytes int64) (sandbox.Snapshot, error) {
	outcome, err := o.act(
		state.Act{
			Snapshot: &state.SavedSnapshot{
				Snapshot: sandbox.Snapshot{ID: sandbox.NewID()[:8], Label: label, Bytes: bytes},
				Root:     root,
			},
		},
	)
	if err != nil {
		return sandbox.Snapshot{}, err
	}
	return outcome.Record.Snapshots[len(outcome.Record.Snapshots)-1].Snapshot, nil
}

// Fork makes a sandbox whose workspace starts at root.
func (o *Owned) Fork(name string, patch sandbox.Patch, root sandbox.Hash, bytes int64) (*Record, error) {
	outcome, err := o.act(
		state.Act{Fork: &state.Fork{Name: name, Nonce: sandbox.NewID(), Root: root, Bytes: bytes, Patch: patch}},
	)
	if err == nil && outcome.Fork == nil {
		err = sandbox.SandboxNotFound.Errorf("sandbox %q was made, and has since been deleted", name)
	}
	return outcome.Fork, err
}

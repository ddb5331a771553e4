package placement

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// Ownership gives this node the right to act for the sandboxes that it owns.
type Ownership struct {
	*process
	client    *leaderClient
	local     *LocalCopy
	lease     *Lease
	members   *Members
	sandboxes *Sandboxes
	usage     *StorageUsage
}

// An awakeSet holds the sandboxes that are awake on this node. Only its owner changes a sandbox's record, so these
// records are current without a call to the leader.
type awakeSet struct {
	serials atomic.Uint64
	turns   sandbox.Turns[sandbox.Key]

	mu    sync.RWMutex
	owned map[sandbox.Key]*Owned
}

// takeTurn waits until no other command for the sandbox is in progress, and returns the next command's serial number.
func (a *awakeSet) takeTurn(key sandbox.Key) (serial uint64, done func()) {
	done, _ = a.turns.Take(context.Background(), key)
	return a.serials.Add(1), done
}

// get returns the ownership of a sandbox that is awake on this node, or nil.
func (a *awakeSet) get(key sandbox.Key) *Owned {
	a.mu.RLock()
	defer a.mu.RUnlock()
	if o := a.owned[key]; o != nil && o.ctx.Err() == nil {
		return o
	}
	return nil
}

func (a *awakeSet) add(o *Owned) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.owned[o.fence.Key] = o
}

// release ends an ownership and removes it, unless a later ownership has replaced it.
func (a *awakeSet) release(o *Owned) {
	a.mu.Lock()
	defer a.mu.Unlock()
	o.end(sandbox.NotOwner(o.fence.Key))
	if a.owned[o.fence.Key] == o {
		delete(a.owned, o.fence.Key)
	}
}

// validLease returns the node's lease. It waits briefly if the lease has lapsed, or is being replaced after a
// revocation.
func (ow *Ownership) validLease(ctx context.Context, key sandbox.Key) (state.Lease, context.Context, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, renewEvery, sandbox.NotOwner(key))
	defer cancel()
	if err := cmp.Or(ow.lease.await(ctx, ow.ctx), ow.local.AwaitFresh(ctx)); err != nil {
		return state.Lease{}, nil, err
	}
	lease, owning := ow.lease.current()
	return lease, owning, nil
}

// Own returns this node's ownership of a sandbox, which may be asleep. It fails with StaleOwner if this node is not the
// owner. It asks the leader unless the sandbox is awake on this node.
func (ow *Ownership) Own(ctx context.Context, key sandbox.Key) (*Owned, error) {
	if o := ow.sandboxes.awake.get(key); o != nil {
		return o, o.Check(ctx)
	}
	lease, owning, err := ow.validLease(ctx, key)
	if err != nil {
		return nil, err
	}
	record, err := ow.sandboxes.Find(ctx, key)
	if err != nil {
		return nil, err
	}
	if record == nil || record.Owner != lease.Node || record.Since <= lease.Session || owning.Err() != nil {
		return nil, sandbox.NotOwner(key)
	}
	o := &Owned{ownership: ow, fence: record.Fence(), ctx: owning, end: func(error) {}}
	o.record.Store(record)
	return o, nil
}

// Wake records that a sandbox may hold variables from now on. The node keeps the sandbox's record until Owned.Release.
func (ow *Ownership) Wake(key sandbox.Key) (*Owned, error) {
	lease, owning, err := ow.validLease(ow.ctx, key)
	if err != nil {
		return nil, err
	}
	serial, done := ow.sandboxes.awake.takeTurn(key)
	defer done()
	outcome, err := ow.client.submit(ow.ctx, state.Command{Wake: &state.Wake{Key: key, Lease: lease, Serial: serial}})
	if err != nil {
		return nil, err
	}
	o := &Owned{ownership: ow, fence: outcome.Record.Fence()}
	o.record.Store(ow.sandboxes.noteRoute(outcome.Record))
	o.replicas.Store(&replicasAsOf{outcome.Record.Replicas, outcome.ReplicaChanges})
	o.ctx, o.end = context.WithCancelCause(owning)
	ow.sandboxes.awake.add(o)
	return o, nil
}

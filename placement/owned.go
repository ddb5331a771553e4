package placement

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// An Owned is this node's ownership of one sandbox. Its commands are repeated until
// their outcome is known, so they wait for as long as there is no quorum. One that
// fails with StaleOwner has had no effect.
type Owned struct {
	r      *Registry
	fence  state.Fence
	ctx    context.Context
	end    context.CancelCauseFunc
	record atomic.Pointer[Record]
	// replicas are later news than the record's, if set.
	replicas atomic.Pointer[replicasAsOf]
}

type replicasAsOf struct {
	sandbox.Replicas
	reseats uint64
}

// holdings are the sandboxes that are awake here. Only their owner changes their
// records, so those are exact without asking the leader.
type holdings struct {
	tickets atomic.Uint64
	turns   sandbox.Turns[sandbox.Key]

	mu    sync.RWMutex
	awake map[sandbox.Key]*Owned
}

// takeTurn makes one sandbox's commands go one at a time.
func (h *holdings) takeTurn(key sandbox.Key) (ticket uint64, done func()) {
	done, _ = h.turns.Take(context.Background(), key)
	return h.tickets.Add(1), done
}

func (r *Registry) held(key sandbox.Key) *Owned {
	r.holdings.mu.RLock()
	defer r.holdings.mu.RUnlock()
	if o := r.holdings.awake[key]; o != nil && o.ctx.Err() == nil {
		return o
	}
	return nil
}

// validLease waits out a lapse, or the moment between a revocation and the next lease.
func (r *Registry) validLease(ctx context.Context, key sandbox.Key) (state.Lease, context.Context, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, renewEvery, sandbox.NotOwner(key))
	defer cancel()
	if err := cmp.Or(r.awaitLease(ctx, r.ctx), r.Trusted(ctx)); err != nil {
		return state.Lease{}, nil, err
	}
	lease, owning := r.currentLease()
	return lease, owning, nil
}

// Own returns this node's ownership of a sandbox, which may be asleep. It asks the
// leader unless the sandbox is awake.
func (r *Registry) Own(ctx context.Context, key sandbox.Key) (*Owned, error) {
	if o := r.held(key); o != nil {
		return o, o.Check(ctx)
	}
	lease, owning, err := r.validLease(ctx, key)
	if err != nil {
		return nil, err
	}
	record, err := r.Find(ctx, key)
	if err != nil {
		return nil, err
	}
	if record == nil || record.Owner != lease.Node || record.Since <= lease.Session || owning.Err() != nil {
		return nil, sandbox.NotOwner(key)
	}
	o := &Owned{r: r, fence: record.Fence(), ctx: owning, end: func(error) {}}
	o.record.Store(record)
	return o, nil
}

// Wake records that a sandbox may hold variables from now on, and keeps its record
// until Release.
func (r *Registry) Wake(key sandbox.Key) (*Owned, error) {
	lease, owning, err := r.validLease(r.ctx, key)
	if err != nil {
		return nil, err
	}
	ticket, done := r.holdings.takeTurn(key)
	defer done()
	outcome, err := r.submit(r.ctx, state.Command{Wake: &state.Wake{Key: key, Lease: lease, Serial: ticket}})
	if err != nil {
		return nil, err
	}
	o := &Owned{r: r, fence: outcome.Record.Fence()}
	o.record.Store(r.noteRoute(outcome.Record))
	o.replicas.Store(&replicasAsOf{outcome.Record.Replicas, outcome.ReplicaChanges})
	o.ctx, o.end = context.WithCancelCause(owning)
	r.holdings.mu.Lock()
	defer r.holdings.mu.Unlock()
	r.holdings.awake[key] = o
	return o, nil
}

// Release ends what Wake began.
func (o *Owned) Release() {
	h := &o.r.holdings
	h.mu.Lock()
	defer h.mu.Unlock()
	o.end(sandbox.NotOwner(o.fence.Key))
	if h.awake[o.fence.Key] == o {
		delete(h.awake, o.fence.Key)
	}
}

// Record returns the sandbox's record. Its head and replicas may be out of date.
func (o *Owned) Record() *Record { return o.record.Load() }

// Described is Record with the replicas as they are, which the leader changes unasked. It
// asks for them only if some store's have changed, and does not wait long.
func (o *Owned) Described(ctx context.Context) *Record {
	record := *o.Record()
	known := o.replicas.Load()
	if known == nil {
		return &record
	}
	if known.reseats < o.r.lease.reseats.Load() {
		ctx, cancel := context.WithTimeout(ctx, renewEvery)
		defer cancel()
		if outcome, err := o.r.request(ctx, state.Command{Find: &o.fence.Key}); err == nil && outcome.Record != nil {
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

// Check returns nil if no other node can have owned the sandbox up to now. Call it
// after a read, and before the answer. While the lease is lapsed, it waits.
func (o *Owned) Check(ctx context.Context) error { return o.r.awaitLease(ctx, o.ctx) }

// Lease is like Context, but outlasts the sandbox's sleep.
func (r *Registry) Lease() context.Context {
	if _, owning := r.currentLease(); owning != nil {
		return owning
	}
	return r.ctx
}

// settle ends an ownership that a command has shown to be over. An earlier try of
// the command may then have been applied unseen.
func (o *Owned) settle(err error) error {
	stale := errors.Is(err, sandbox.StaleOwner)
	if stale {
		o.end(sandbox.NotOwner(o.fence.Key))
	}
	if errors.Is(err, errUnsure) && (stale || errors.Is(err, sandbox.ErrShuttingDown)) {
		return sandbox.OutcomeUnknown.Errorf(
			"the node lost sandbox %q during the request, which may or may not have had its effect; "+
				"check before repeating it",
			o.fence.Name,
		)
	}
	return err
}

// Commit makes root the head in the given place of the sequence, unless the replicas
// are no longer at version. It returns them as they are.
func (o *Owned) Commit(
	sequence uint64,
	root sandbox.Hash,
	bytes int64,
	version uint64,
) (_ sandbox.Replicas, committed bool, _ error) {
	head := state.Head{Sequence: sequence, Root: root}
	outcome, err := o.r.submit(
		o.r.ctx,
		state.Command{Commit: &state.Commit{Fence: o.fence, Head: head, Bytes: bytes, Replicas: version}},
	)
	if errors.Is(err, state.ReplicasChanged) {
		return *outcome.Replicas, false, nil
	}
	if err != nil {
		return sandbox.Replicas{}, false, o.settle(err)
	}
	o.r.stocks.note(o.fence.Namespace, outcome.StorageUsage)
	o.replicas.Store(&replicasAsOf{*outcome.Replicas, outcome.ReplicaChanges})
	return *outcome.Replicas, true, nil
}

func (o *Owned) act(a state.Act) (state.Outcome, error) {
	ticket, done := o.r.holdings.takeTurn(o.fence.Key)
	defer done()
	a.Fence = o.fence
	a.Serial = ticket
	outcome, err := o.r.submit(o.r.ctx, state.Command{Act: &a})
	o.r.stocks.note(o.fence.Namespace, outcome.StorageUsage)
	if record := o.r.noteRoute(outcome.Record); record != nil {
		for _, holder := range []*Owned{o, o.r.held(o.fence.Key)} {
			if holder != nil && holder.fence == o.fence {
				holder.record.Store(record)
			}
		}
	}
	return outcome, o.settle(err)
}

func (o *Owned) do(a state.Act) error {
	_, err := o.act(a)
	return err
}

// Sleep records that the sandbox holds no variables, and whether any were lost.
func (o *Owned) Sleep(lost bool, idleSince time.Time) error {
	return o.do(state.Act{Sleep: &state.Sleep{Lost: lost, IdleSince: idleSince.UTC()}})
}

// Reset records that its variables were lost.
func (o *Owned) Reset() error { return o.do(state.Act{Reset: true}) }

// UseDriver records which is to run the sandbox's VM.
func (o *Owned) UseDriver(name string) error { return o.do(state.Act{Driver: name}) }

// Expose gives a port a preview, or changes whether that is public.
func (o *Owned) Expose(port int, public bool) error {
	return o.do(state.Act{Expose: &sandbox.Exposed{Port: port, Public: public, Nonce: sandbox.NewID()}})
}

// Unexpose takes it away, if it has one.
func (o *Owned) Unexpose(port int) error { return o.do(state.Act{Unexpose: port}) }

// RevokeTickets ends all that have been issued.
func (o *Owned) RevokeTickets() error { return o.do(state.Act{Revoke: true}) }

// Patch changes the spec.
func (o *Owned) Patch(patch sandbox.Patch) error { return o.do(state.Act{Patch: &patch}) }

// DropSnapshot forgets a snapshot, if it exists.
func (o *Owned) DropSnapshot(id string) error { return o.do(state.Act{DropSnapshot: id}) }

// Delete forgets the sandbox.
func (o *Owned) Delete() error {
	err := o.do(state.Act{Delete: true})
	if err == nil {
		o.r.deleted(o.fence.ID)
	}
	return err
}

// Move gives the sandbox, which must be asleep, to another node.
func (o *Owned) Move(node string) error { return o.do(state.Act{Move: node}) }

// Snapshot keeps a root under a new ID.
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

package placement

import (
	"context"
	"errors"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// Record returns a sandbox's record, or nil.
func (r *Registry) Record(key sandbox.Key) *Record {
	return read(r, func(s *state.State) *Record { return s.Record(key) })
}

// Records returns, in order of namespace and name, up to limit records from a key on.
func (r *Registry) Records(from sandbox.Key, limit int) []*Record {
	return read(r, func(s *state.State) (page []*Record) {
		for record := range s.Records(from) {
			if len(page) == limit {
				break
			}
			page = append(page, record)
		}
		return page
	})
}

// Roots returns the heads and snapshots in a store, once every command that was
// sent before the call has been applied.
func (r *Registry) Roots(_ context.Context, store string) ([]sandbox.Hash, error) {
	if err := r.raft.Barrier(0).Error(); err != nil {
		return nil, err
	}
	r.fsm.mu.RLock()
	defer r.fsm.mu.RUnlock()
	return r.fsm.state.Roots(store), r.fsm.broken
}

// Create places a new sandbox on this node. If the sandbox exists it is returned,
// unless it disagrees with spec.
func (r *Registry) Create(key sandbox.Key, spec sandbox.Spec, awake bool) (_ *Record, created bool, _ error) {
	if record := r.Record(key); record != nil {
		return record, false, record.Agrees(spec)
	}
	outcome, err := r.apply(state.Command{Create: &state.Create{Key: key, Nonce: nonce(), Spec: spec, Owner: r.self.Name, Awake: awake}})
	return outcome.Record, outcome.Created, err
}

func (r *Registry) change(f Fence, c state.Command) (*Record, error) {
	c.Fence = f
	outcome, err := r.apply(c)
	return outcome.Record, err
}

// Wake records that the sandbox may hold variables from now on.
func (r *Registry) Wake(f Fence) (*Record, error) { return r.change(f, state.Command{Wake: true}) }

// Sleep records that it holds none, and whether any were lost.
func (r *Registry) Sleep(f Fence, lost bool, idleSince time.Time) (*Record, error) {
	return r.change(f, state.Command{Sleep: &state.Sleep{Lost: lost, IdleSince: idleSince.UTC()}})
}

// Reset records that its variables were lost.
func (r *Registry) Reset(f Fence) (*Record, error) { return r.change(f, state.Command{Reset: true}) }

// Commit moves the head to the next in sequence. While the outcome is unknown it
// repeats that same commit, for a few seconds.
func (r *Registry) Commit(f Fence, head Head) (err error) {
	for range 50 {
		_, err = r.change(f, state.Command{Commit: &head})
		if !errors.Is(err, sandbox.OutcomeUnknown) && !errors.Is(err, sandbox.Unavailable) {
			break
		}
		select {
		case <-r.owning.Done():
			return err
		case <-time.After(100 * time.Millisecond):
		}
	}
	return err
}

// Patch changes the spec.
func (r *Registry) Patch(f Fence, patch sandbox.Patch) (*Record, error) {
	return r.change(f, state.Command{Patch: &patch})
}

// Snapshot keeps a root under a new ID.
func (r *Registry) Snapshot(f Fence, label string, root sandbox.Hash, bytes int64) (sandbox.Snapshot, error) {
	saved := state.Saved{Snapshot: sandbox.Snapshot{ID: nonce()[:8], Label: label, Bytes: bytes}, Root: root}
	record, err := r.change(f, state.Command{Snapshot: &saved})
	if err != nil {
		return sandbox.Snapshot{}, err
	}
	return record.Snapshots[len(record.Snapshots)-1].Snapshot, nil
}

// DropSnapshot forgets a snapshot, if it exists.
func (r *Registry) DropSnapshot(f Fence, id string) (*Record, error) {
	return r.change(f, state.Command{DropSnapshot: id})
}

// Fork makes a sandbox whose workspace starts at root.
func (r *Registry) Fork(f Fence, name string, root sandbox.Hash) (*Record, error) {
	return r.change(f, state.Command{Fork: &state.Fork{Name: name, Nonce: nonce(), Root: root}})
}

// Delete forgets the sandbox, and returns its last record.
func (r *Registry) Delete(f Fence) (*Record, error) { return r.change(f, state.Command{Delete: true}) }

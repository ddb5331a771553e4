package placement

import (
	"context"
	"errors"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/plan"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// Create returns a sandbox's record. If the sandbox is new, Create first chooses its owner and replicas. It fails if
// the sandbox exists and disagrees with spec.
func (sb *Sandboxes) Create(
	ctx context.Context,
	key sandbox.Key,
	spec sandbox.Spec,
	keyed *IdempotencyKey,
) (_ *Record, created bool, _ error) {
	if err := sb.local.AwaitFresh(ctx); err != nil {
		return nil, false, err
	}
	for c := (state.Create{Key: key, Nonce: sandbox.NewID(), Spec: spec, IdempotencyKey: keyed}); ; {
		changed := sb.local.Changed()
		nodes := plan.Nodes(sb.local.nodes())
		// An error is ignored here. If the sandbox is new, the leader refuses the spec with the same error.
		full, _ := sb.templates.NewSpec(key, spec)
		want := plan.Want{Spec: full, Near: sb.cfg.Node.Region, New: key.Namespace != sandbox.ImageNamespace}
		if t := sb.templates.ForSpec(key.Namespace, full); t != nil {
			want.Driver = t.Driver
		}
		owner, unplaced := nodes.Owner(want, sb.members.hint)
		c.Owner = owner.ID
		if unplaced == nil {
			c.Replicas = nodes.First(owner, full.Jurisdiction)
		}
		outcome, err := sb.client.request(ctx, state.Command{Create: new(c)})
		if outcome.Created {
			sb.local.leases.notePlaced(outcome.Record.Owner)
		}
		if !errors.Is(err, state.Misplaced) {
			return sb.noteRoute(outcome.Record), outcome.Created, err
		}
		if again, err := sb.awaitNewerNodes(ctx, changed, outcome.Version, unplaced); !again {
			return nil, false, err
		}
	}
}

// awaitNewerNodes handles a choice of owner that failed. Version is the leader's version of the shared records, and
// unplaced is the error from choosing, if any. If the local copy is out of date, it waits briefly for a change, and
// tells the caller to choose again.
func (sb *Sandboxes) awaitNewerNodes(
	ctx context.Context,
	changed <-chan struct{},
	version uint64,
	unplaced error,
) (again bool, _ error) {
	current := sb.local.version() >= version
	select {
	case <-changed:
		return true, nil
	default:
	}
	// A node that has lost its lease and is asking for another will be serving in a moment, and can then be chosen.
	rejoining := !sb.lease.Valid() && !sb.lease.leaving.Load()
	if current && unplaced != nil && (!rejoining || errors.Is(unplaced, sandbox.Unplaceable)) {
		return false, unplaced
	}
	ctx, done := sb.client.whileQuorum(ctx)
	defer done()
	select {
	case <-changed:
	case <-time.After(renewEvery):
	case <-ctx.Done():
		return false, context.Cause(ctx)
	}
	return true, nil
}

// Claim gives an owner to a sandbox that has none. It returns the resulting record, or nil if the sandbox is gone.
func (sb *Sandboxes) Claim(ctx context.Context, record *Record) (*Record, error) {
	for record != nil && !record.Owned() {
		changed := sb.local.Changed()
		want := plan.Want{Spec: record.Spec, Replicas: record.Replicas, Driver: record.Driver}
		owner, unplaced := sb.members.chooseOwner(want)
		outcome, err := sb.client.request(ctx, state.Command{Claim: &state.Claim{Key: record.Key, Owner: owner.ID}})
		if err != nil {
			return nil, err
		}
		record = sb.noteRoute(outcome.Record)
		if record == nil || record.Owned() {
			sb.local.leases.notePlaced(owner.ID)
		} else if again, err := sb.awaitNewerNodes(ctx, changed, outcome.Version, unplaced); !again {
			return nil, err
		}
	}
	return record, nil
}

// Discard deletes a sandbox for which no owner can be found.
func (sb *Sandboxes) Discard(ctx context.Context, record *Record) error {
	_, err := sb.client.request(ctx, state.Command{Discard: new(record.Fence())})
	if err == nil {
		sb.onDelete(record.ID)
	} else if errors.Is(err, errOutcomeUnknown) && !errors.Is(err, sandbox.StaleOwner) {
		return sandbox.OutcomeUnknown.Errorf(
			"the cluster lost its quorum, and sandbox %q may or may not have been deleted; check once it is back",
			record.Name,
		)
	}
	return err
}

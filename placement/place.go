package placement

import (
	"context"
	"errors"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/plan"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// placed counts what this node has sent to another lately, of which gossip may not
// have told yet.
type placed struct {
	count float64
	at    time.Time
}

func (p *placed) decay() *placed {
	const halfLife = 10 * time.Second
	for ; p.count > 0.5 && time.Since(p.at) > halfLife; p.at = p.at.Add(halfLife) {
		p.count /= 2
	}
	if p.count <= 0.5 {
		p.count = 0
		p.at = time.Now()
	}
	return p
}

// Create returns a sandbox, and places it first if it is new. It fails if one that
// exists disagrees with spec.
func (r *Registry) Create(
	ctx context.Context,
	key sandbox.Key,
	spec sandbox.Spec,
	keyed *Keyed,
) (_ *Record, created bool, _ error) {
	if err := r.Trusted(ctx); err != nil {
		return nil, false, err
	}
	for c := (state.Create{Key: key, Nonce: sandbox.NewID(), Spec: spec, IdempotencyKey: keyed}); ; {
		changed := r.Changed()
		nodes := plan.Nodes(r.Nodes())
		full, _ := r.NewSpec(key, spec) // the leader refuses it, if the sandbox is new
		want := plan.Want{Spec: full, Near: r.cfg.Node.Region, New: key.Namespace != sandbox.Shelf}
		if t := r.TemplateOf(key.Namespace, full); t != nil {
			want.Driver = t.Driver
		}
		owner, unplaced := nodes.Owner(want, r.hint)
		c.Owner = owner.ID
		if unplaced == nil {
			c.Replicas = nodes.First(owner, full.Jurisdiction)
		}
		outcome, err := r.request(ctx, state.Command{Create: new(c)})
		if outcome.Created {
			r.notePlaced(outcome.Record.Owner)
		}
		if !errors.Is(err, state.Misplaced) {
			return r.noteRoute(outcome.Record), outcome.Created, err
		}
		if again, err := r.awaitNews(ctx, changed, outcome.Version, unplaced); !again {
			return nil, false, err
		}
	}
}

// awaitNews is for a choice of node that came to nothing. It says to choose again
// if this node's copy of the nodes was older than a version, or has changed.
func (r *Registry) awaitNews(
	ctx context.Context,
	changed <-chan struct{},
	version uint64,
	unplaced error,
) (again bool, _ error) {
	r.shared.mu.RLock()
	current := r.shared.Version >= version
	r.shared.mu.RUnlock()
	select {
	case <-changed:
		return true, nil
	default:
	}
	// A node that has lost its lease and is asking for another will be serving in a moment.
	if current && unplaced != nil && (r.Valid() || r.leaving.Load() || errors.Is(unplaced, sandbox.Unplaceable)) {
		return false, unplaced
	}
	ctx, done := r.patient(ctx)
	defer done()
	select {
	case <-changed:
	case <-time.After(renewEvery):
	case <-ctx.Done():
		return false, context.Cause(ctx)
	}
	return true, nil
}

// Claim finds an owner for a sandbox that has none, and returns its record as it
// then is, or nil.
func (r *Registry) Claim(ctx context.Context, record *Record) (*Record, error) {
	for record != nil && !record.Owned() {
		changed := r.Changed()
		owner, unplaced := plan.Nodes(
			r.Nodes(),
		).Owner(
			plan.Want{Spec: record.Spec, Replicas: record.Replicas, Driver: record.Driver, Near: r.cfg.Node.Region},
			r.hint,
		)
		outcome, err := r.request(ctx, state.Command{Claim: &state.Claim{Key: record.Key, Owner: owner.ID}})
		if err != nil {
			return nil, err
		}
		record = r.noteRoute(outcome.Record)
		if record == nil || record.Owned() {
			r.notePlaced(owner.ID)
		} else if again, err := r.awaitNews(ctx, changed, outcome.Version, unplaced); !again {
			return nil, err
		}
	}
	return record, nil
}

// Discard deletes a sandbox that no node can be found for.
func (r *Registry) Discard(ctx context.Context, record *Record) error {
	_, err := r.request(ctx, state.Command{Discard: new(record.Fence())})
	if err == nil {
		r.deleted(record.ID)
	} else if errors.Is(err, errUnsure) && !errors.Is(err, sandbox.StaleOwner) {
		return sandbox.OutcomeUnknown.Errorf(
			"the cluster lost its quorum, and sandbox %q may or may not have been deleted; check once it is back",
			record.Name,
		)
	}
	return err
}

func (r *Registry) notePlaced(node string) {
	r.routes.mu.Lock()
	defer r.routes.mu.Unlock()
	if p := r.routes.placed[node]; p != nil {
		p.decay().count++
	}
}

func (r *Registry) hint(id string) plan.Hint {
	member, answers := r.gossip.Member(id)
	awake := float64(member.Load.Awake + 1)
	r.routes.mu.Lock()
	defer r.routes.mu.Unlock()
	if p := r.routes.placed[id]; p != nil {
		awake += p.decay().count
	}
	return plan.Hint{
		Answers:   answers,
		Full:      member.Load.Full,
		Closed:    member.Load.Closed,
		RoundTrip: member.RoundTrip,
		Load:      awake / float64(max(member.Load.CapacityMB, 1)),
	}
}

// SetLoad tells the other nodes how busy this one is.
func (r *Registry) SetLoad(load Load) { r.gossip.SetLoad(load) }

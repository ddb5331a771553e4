package placement

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// followShared takes the version of the caller's copy. It answers once there is a later version, or after callTimeout.
var followShared = mesh.Method[uint64, state.Update]{Name: "follow", Lane: mesh.Control}

// awaitSpread answers once the copy of every live node has reached the given version.
var awaitSpread = mesh.Method[uint64, struct{}]{Name: "spread", Lane: mesh.Control}

// freshFor is how long a node keeps using its tokens and policies without contact with a quorum.
const freshFor = 5 * time.Minute

// A LocalCopy is this node's copy of the nodes, tokens, policies, secrets and templates. Reading it needs no call to
// the leader, so it keeps working for a while without a quorum.
type LocalCopy struct {
	*process
	client *leaderClient
	leases peerLeases
	// freshUntil is the time, by process.now, until which the copy may be used. It is 0 until the copy first catches
	// up.
	freshUntil atomic.Int64

	mu      sync.RWMutex
	shared  state.Shared
	changed signal
	// nodesByID is a clone of shared.Nodes that is never changed in place, so that callers can read it without the
	// lock.
	nodesByID map[string]Node
	// policies have their defaults filled in, because every request reads one. The key "" has only the defaults.
	policies map[string]Policy
	// policyChanges grows whenever a policy may have changed.
	policyChanges uint64
	// Once the copy reaches awaitedVersion, freshUntil becomes awaitedUntil.
	awaitedVersion uint64
	awaitedUntil   time.Duration
}

func newLocalCopy(p *process, client *leaderClient) *LocalCopy {
	cp := &LocalCopy{process: p, client: client, shared: state.NewShared(), nodesByID: map[string]Node{}}
	cp.leases.byNode = map[string]*peerLease{}
	cp.fillPolicies()
	return cp
}

func (cp *LocalCopy) fillPolicies() {
	cp.policies = map[string]Policy{"": Policy{}.WithDefaults()}
	for namespace, policy := range cp.shared.Policies {
		cp.policies[namespace] = policy.WithDefaults()
	}
}

func (cp *LocalCopy) version() uint64 {
	cp.mu.RLock()
	defer cp.mu.RUnlock()
	return cp.shared.Version
}

// follow keeps the copy up to date until the node stops.
func (cp *LocalCopy) follow() {
	for cp.ctx.Err() == nil {
		if update, err := ask(cp.ctx, cp.client, followShared, cp.version(), time.Minute); err == nil {
			cp.apply(update)
		} else {
			sandbox.Pause(cp.ctx, renewEvery)
		}
	}
}

func (cp *LocalCopy) apply(update state.Update) {
	if update.Whole == nil && len(update.Changes) == 0 {
		return
	}
	cp.mu.Lock()
	defer cp.mu.Unlock()
	nodesChanged := update.Whole != nil
	if update.Whole != nil {
		cp.shared = *update.Whole
		cp.fillPolicies()
		cp.policyChanges++
	}
	for _, change := range update.Changes {
		cp.shared.ApplyChange(change)
		if set := change.SetPolicy; set != nil {
			cp.policies[set.Namespace] = cp.shared.Policies[set.Namespace].WithDefaults()
			cp.policyChanges++
		}
		nodesChanged = nodesChanged || change.Node != nil || change.RemoveNode != ""
	}
	if nodesChanged {
		for id, n := range cp.shared.Nodes {
			if n.Live && n.Session != cp.nodesByID[id].Session {
				cp.mesh.Learn(id, n.Address)
			}
		}
		cp.nodesByID = maps.Clone(cp.shared.Nodes)
		cp.leases.update(cp.nodesByID)
	}
	cp.updateFreshness()
	cp.changed.fire()
}

// noteCurrent records that a quorum has confirmed a version as the latest. The copy is fresh until the given time, as
// soon as it has reached that version.
func (cp *LocalCopy) noteCurrent(version uint64, until time.Duration) {
	cp.mu.Lock()
	defer cp.mu.Unlock()
	// A version that is already awaited is kept. Otherwise a copy that lags slightly might never reach its goal.
	if cp.awaitedUntil == 0 {
		cp.awaitedVersion = version
		cp.awaitedUntil = until
	}
	cp.updateFreshness()
}

// updateFreshness extends freshUntil if the copy has reached the awaited version. The caller must hold cp.mu.
func (cp *LocalCopy) updateFreshness() {
	if cp.awaitedUntil != 0 && cp.shared.Version >= cp.awaitedVersion {
		cp.freshUntil.Store(int64(cp.awaitedUntil))
		cp.awaitedUntil = 0
	}
}

// Fresh reports whether the copy is recent enough to decide on tokens and policies.
func (cp *LocalCopy) Fresh() bool { return cp.now() < time.Duration(cp.freshUntil.Load()) }

// AwaitFresh waits until the copy is fresh. It fails if the node is cut off from a quorum meanwhile.
func (cp *LocalCopy) AwaitFresh(ctx context.Context) error {
	for !cp.Fresh() {
		if touch := cp.client.quorumContext(); touch.Err() != nil {
			return context.Cause(touch)
		}
		if !sandbox.Pause(ctx, 10*time.Millisecond) {
			return context.Cause(ctx)
		}
	}
	return nil
}

// Changed returns a channel that is closed when the copy next changes.
func (cp *LocalCopy) Changed() <-chan struct{} {
	cp.mu.Lock()
	defer cp.mu.Unlock()
	return cp.changed.next()
}

func (cp *LocalCopy) nodes() map[string]Node {
	cp.mu.RLock()
	defer cp.mu.RUnlock()
	return cp.nodesByID
}

func (cp *LocalCopy) node(id string) Node { return cp.nodes()[id] }

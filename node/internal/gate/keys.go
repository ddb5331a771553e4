package gate

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbar-edge/sandbar/internal/egress"
	"github.com/sandbar-edge/sandbar/internal/egress/keys"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement"
)

// keyState is what this node knows of the cluster's root key.
type keyState struct {
	keys atomic.Pointer[keys.Keys]
	// settled is closed once the node has the keys, or knows that it cannot get them.
	settled    chan struct{}
	settleOnce sync.Once
	// The node last told the cluster about the root reportedRoot, and reportedOpen says whether it could open that
	// root.
	reportedRoot string
	reportedOpen bool
}

func (s *keyState) settle() { s.settleOnce.Do(func() { close(s.settled) }) }

var errLocked = sandbox.Unavailable.Errorf(
	"the node cannot open the cluster's secrets; start it with the SANDBAR_SECRETS_KEY, " +
		"cluster key or admin token that it had, or the other nodes have",
)

// Keys returns the cluster's keys. On a node that has just started, it waits for them.
func (g *Gate) Keys(ctx context.Context) (*keys.Keys, error) {
	if k := g.current(); k != nil {
		return k, nil
	}
	select {
	case <-g.root.settled:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-time.After(10 * time.Second):
		return nil, sandbox.Unavailable.Errorf("the node has yet to get the cluster's keys; try again")
	}
	if k := g.current(); k != nil {
		return k, nil
	}
	return nil, errLocked
}

// current opens a new root without waiting for syncKeys, since a secret may already be sealed under the new root.
func (g *Gate) current() *keys.Keys {
	k := g.root.keys.Load()
	if ring, _ := g.cfg.Secrets.Keyring(); k != nil && k.ID != ring.Root {
		return g.open(ring)
	}
	return k
}

// open returns the keys in the first copy that one of this node's keys unwraps, or nil.
func (g *Gate) open(ring placement.Keyring) *keys.Keys {
	for _, wrapped := range ring.Nodes {
		for _, one := range wrapped.Copies {
			for _, key := range g.cfg.Opening {
				if k := keys.Unwrap(key, one); k != nil {
					return k
				}
			}
		}
	}
	return nil
}

// Rewrap returns this node's copies of another cluster's root, or nil if the node cannot open that root.
func (g *Gate) Rewrap(ring placement.Keyring) [][]byte { return g.wrap(g.open(ring)) }

// Rotate gives the cluster a new root, seals every secret under it, and returns how many there are.
func (g *Gate) Rotate(ctx context.Context) (secrets int, _ error) {
	was, err := g.Keys(ctx)
	if err != nil {
		return 0, err
	}
	k := was.Next()
	if err := g.cfg.Secrets.Wrap(ctx, k.ID, g.wrap(k), was.ID); err != nil {
		return 0, err
	}
	if ring, _ := g.cfg.Secrets.Keyring(); ring.Root != k.ID {
		return 0, sandbox.Unavailable.Errorf("another rotation came between; try again")
	}
	return g.cfg.Secrets.Reseal(ctx, func(namespace string, s sandbox.SealedSecret) ([]byte, error) {
		return egress.Reseal(k, namespace, s)
	})
}

// syncKeys opens the cluster's root key, and tells the cluster whether this node could. If no node can open the root
// and no secret needs it, syncKeys proposes a new root.
func (g *Gate) syncKeys(ctx context.Context) {
	if g.cfg.Policies.AwaitFresh(ctx) != nil {
		return
	}
	ring, replaceable := g.cfg.Secrets.Keyring()
	k := g.root.keys.Load()
	if k == nil || k.ID != ring.Root {
		k = g.open(ring)
	}
	g.root.keys.Store(k)
	switch opened := k != nil; {
	case !opened && replaceable:
		g.proposeRoot(ctx, ring)
	case g.root.reportedRoot != ring.Root || g.root.reportedOpen != opened:
		g.reportRoot(ctx, ring.Root, k)
	}
}

// proposeRoot offers a new root. Other nodes may do so too, and the next syncKeys sees whose root has won.
func (g *Gate) proposeRoot(ctx context.Context, old placement.Keyring) {
	if old.Root != "" {
		g.cfg.Log.Warn("no node can open the cluster's keys, and no secret needs them; " +
			"identities and sandboxes' authorities get new ones")
	}
	k := keys.New()
	g.cfg.Secrets.Wrap(ctx, k.ID, g.wrap(k), "")
}

// reportRoot stores this node's copies of a root. If k is nil, it stores that the node has none.
func (g *Gate) reportRoot(ctx context.Context, root string, k *keys.Keys) {
	if k != nil {
		g.root.settle()
	}
	if g.cfg.Secrets.Wrap(ctx, root, g.wrap(k), "") == nil {
		g.root.reportedRoot = root
		g.root.reportedOpen = k != nil
	}
	if _, replaceable := g.cfg.Secrets.Keyring(); k == nil && !replaceable {
		g.cfg.Log.Error(errLocked.Error() + ". If that is lost, delete every secret, and set them again")
		g.root.settle()
	}
}

// wrap returns one copy of the root for each wrapping key, or nil if k is nil.
func (g *Gate) wrap(k *keys.Keys) (copies [][]byte) {
	if k == nil {
		return nil
	}
	for _, key := range g.cfg.Wrapping {
		copies = append(copies, k.Wrap(key))
	}
	return copies
}

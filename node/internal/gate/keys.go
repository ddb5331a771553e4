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

// A keeper opens the root of the cluster's keys, and makes the first.
type keeper struct {
	keys atomic.Pointer[keys.Keys]
	// settled is closed once the node has the keys, or knows that it cannot.
	settled chan struct{}
	settle  sync.Once
	// told is the root for which the cluster knows how this process stands.
	told   string
	opened bool
}

var errLocked = sandbox.Unavailable.Errorf(
	"the node cannot open the cluster's secrets; start it with the SANDBAR_SECRETS_KEY, " +
		"cluster key or admin token that it had, or the other nodes have",
)

// Keys waits for a node that has just started.
func (g *Gate) Keys(ctx context.Context) (*keys.Keys, error) {
	if k := g.current(); k != nil {
		return k, nil
	}
	select {
	case <-g.keeper.settled:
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

// current does not wait for the keeper to notice a new root, since a secret may already be sealed under that.
func (g *Gate) current() *keys.Keys {
	k := g.keeper.keys.Load()
	if ring, _ := g.cfg.Registry.Secrets.Keyring(); k != nil && k.ID != ring.Root {
		return g.open(ring)
	}
	return k
}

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

// Rewrap returns this node's copies of another cluster's root, or nil if it has no key that opens that.
func (g *Gate) Rewrap(ring placement.Keyring) [][]byte { return g.wrap(g.open(ring)) }

// Rotate gives the cluster a new root, seals every secret under it, and returns how many there are.
func (g *Gate) Rotate(ctx context.Context) (secrets int, _ error) {
	was, err := g.Keys(ctx)
	if err != nil {
		return 0, err
	}
	k := was.Next()
	if err := g.cfg.Registry.Secrets.Wrap(ctx, k.ID, g.wrap(k), was.ID); err != nil {
		return 0, err
	}
	if ring, _ := g.cfg.Registry.Secrets.Keyring(); ring.Root != k.ID {
		return 0, sandbox.Unavailable.Errorf("another rotation came between; try again")
	}
	return g.cfg.Registry.Secrets.Reseal(ctx, func(namespace string, s sandbox.SealedSecret) ([]byte, error) {
		return egress.Reseal(k, namespace, s)
	})
}

func (g *Gate) keepKeys(ctx context.Context) {
	registry := g.cfg.Registry
	keeper := &g.keeper
	if registry.Policies.AwaitFresh(ctx) != nil {
		return
	}
	ring, replaceable := registry.Secrets.Keyring()
	k := keeper.keys.Load()
	if k == nil || k.ID != ring.Root {
		k = g.open(ring)
	}
	keeper.keys.Store(k)
	if k == nil && replaceable {
		k = keys.New()
		if ring.Root != "" {
			g.cfg.Log.Warn(
				"no node can open the cluster's keys, and no secret needs them; " +
					"identities and sandboxes' authorities get new ones",
			)
		}
		registry.Secrets.Wrap(ctx, k.ID, g.wrap(k), "") // the next round sees whose root stands
		return
	}
	if keeper.told != ring.Root || keeper.opened != (k != nil) {
		if k != nil {
			keeper.settle.Do(func() { close(keeper.settled) })
		}
		if registry.Secrets.Wrap(ctx, ring.Root, g.wrap(k), "") == nil {
			keeper.told = ring.Root
			keeper.opened = k != nil
		}
		_, replaceable = registry.Secrets.Keyring()
		if k == nil && !replaceable {
			g.cfg.Log.Error(errLocked.Error() + ". If that is lost, delete every secret, and set them again")
			keeper.settle.Do(func() { close(keeper.settled) })
		}
	}
}

func (g *Gate) wrap(k *keys.Keys) (copies [][]byte) {
	for i := 0; k != nil && i < len(g.cfg.Wrapping); i++ {
		copies = append(copies, k.Wrap(g.cfg.Wrapping[i]))
	}
	return copies
}

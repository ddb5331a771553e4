package placement

import (
	"context"
	"errors"
	"sync"
	"time"
)

// peerLeases tracks the lease of each live node, as far as the local copy knows.
type peerLeases struct {
	mu     sync.Mutex
	byNode map[string]*peerLease
}

type peerLease struct {
	session uint64
	ctx     context.Context // ends with the lease
	end     context.CancelCauseFunc
	// placed counts the sandboxes that this node has recently given to the peer. Gossip may not show them yet.
	placed decayingCount
}

var errOwnerLost = errors.New("its lease was revoked")

// update ends the leases that nodes no longer hold, and starts to track new leases.
func (pl *peerLeases) update(nodes map[string]Node) {
	pl.mu.Lock()
	defer pl.mu.Unlock()
	for id, lease := range pl.byNode {
		// A node that shut down cleanly has answered every request that it accepted, so its calls need not be cut.
		if n := nodes[id]; !n.Live && !n.Leaving || n.Session != lease.session {
			lease.end(errOwnerLost)
			delete(pl.byNode, id)
		}
	}
	for id, n := range nodes {
		if n.Live && pl.byNode[id] == nil {
			ctx, end := context.WithCancelCause(context.Background())
			pl.byNode[id] = &peerLease{session: n.Session, ctx: ctx, end: end}
		}
	}
}

func (pl *peerLeases) context(node string) context.Context {
	pl.mu.Lock()
	defer pl.mu.Unlock()
	if lease := pl.byNode[node]; lease != nil {
		return lease.ctx
	}
	// The local copy has not heard of the node's lease yet.
	return context.Background()
}

func (pl *peerLeases) notePlaced(node string) {
	pl.mu.Lock()
	defer pl.mu.Unlock()
	if lease := pl.byNode[node]; lease != nil {
		lease.placed.decay()
		lease.placed.count++
	}
}

func (pl *peerLeases) recentlyPlaced(node string) float64 {
	pl.mu.Lock()
	defer pl.mu.Unlock()
	lease := pl.byNode[node]
	if lease == nil {
		return 0
	}
	lease.placed.decay()
	return lease.placed.count
}

// A decayingCount is a count that halves every ten seconds.
type decayingCount struct {
	count float64
	at    time.Time
}

func (c *decayingCount) decay() {
	const halfLife = 10 * time.Second
	for c.count > 0.5 && time.Since(c.at) > halfLife {
		c.count /= 2
		c.at = c.at.Add(halfLife)
	}
	if c.count <= 0.5 {
		c.count = 0
		c.at = time.Now()
	}
}

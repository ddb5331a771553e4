package replicas

import (
	"maps"
	"slices"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A Commit makes root the head, unless the replicas are no longer at version. It
// returns them as they are.
type Commit func(root sandbox.Hash, version uint64) (_ sandbox.Replicas, committed bool, _ error)

// Publish commits a root once every chunk that was put is on enough replicas. Those
// chunks must be synced on this node, and one call may be in progress at a time.
func (l *Link) Publish(root sandbox.Hash, commit Commit) error {
	for {
		l.mu.Lock()
		version := l.replicas.Version
		doubtful := l.oldHandles > 0 || l.doubtful > 0
		l.doubtful = max(l.doubtful-1, 0)
		l.mu.Unlock()
		if doubtful {
			if err := l.repost(root); err != nil {
				return err
			}
		}
		l.mu.Lock()
		last := l.last
		l.mu.Unlock()
		err := l.wait(func() bool {
			l.trim()
			return len(l.outbox) == 0 || l.outbox[0].number > last
		})
		if err != nil {
			return err
		}
		replicas, committed, err := commit(root, version)
		if err != nil {
			return err
		}
		l.adopt(replicas)
		if committed {
			l.base = root
			return nil
		}
	}
}

// repost posts all that root reaches and the head does not. New replicas fetch the
// rest by themselves.
func (l *Link) repost(root sandbox.Hash) error {
	h := l.open(root)
	defer h.Release()
	skip := map[sandbox.Hash]bool{{}: true}
	for fresh, old := []sandbox.Hash{root}, []sandbox.Hash{l.base}; len(fresh) > 0; {
		var nextFresh, nextOld []sandbox.Hash
		both := map[sandbox.Hash]bool{}
		for _, hash := range old {
			skip[hash] = true
		}
		for _, hash := range fresh {
			both[hash] = skip[hash]
			if skip[hash] {
				continue
			}
			skip[hash] = true
			c, err := h.Get(hash)
			if err == nil {
				_, err = h.Put(c)
			}
			if err == nil {
				err = l.throttle()
			}
			if err != nil {
				return err
			}
			nextFresh = append(nextFresh, c.Refs...)
		}
		for _, hash := range old {
			if has, hasRefs := h.Has(hash); len(nextFresh) > 0 && !both[hash] && !hash.IsZero() && (hasRefs || !has) {
				c, _ := h.Get(hash) // without it, only more is sent
				nextOld = append(nextOld, c.Refs...)
			}
		}
		fresh, old = nextFresh, nextOld
	}
	return h.Sync()
}

// Settle tells the cluster of any replica that may lack chunks. Until the sandbox sleeps,
// the loss of this node would have them all checked; after that, nothing would.
func (l *Link) Settle() {
	for waited := time.Duration(0); len(l.owing()) > 0 && waited < retryEvery; waited += time.Millisecond {
		time.Sleep(time.Millisecond)
	}
	behind := l.owing()
	l.mu.Lock()
	behind = slices.AppendSeq(behind, maps.Keys(l.missed))
	l.mu.Unlock()
	for _, node := range behind {
		if l.catalog == nil && l.n.Cluster.Behind(l.n.ctx, node, []string{l.store}) != nil {
			l.n.noteMissed(node, l.store)
		}
	}
}

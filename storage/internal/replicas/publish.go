package replicas

import (
	"maps"
	"slices"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A Commit makes root the head, unless the store's replicas have changed from the given version. In both cases it
// returns the present replicas.
type Commit func(root sandbox.Hash, version uint64) (_ sandbox.Replicas, committed bool, _ error)

// Publish commits a root once every chunk that was put is on enough replicas. The caller must have synced those chunks
// on this node, and must not call Publish concurrently.
func (l *Link) Publish(root sandbox.Hash, commit Commit) error {
	for {
		l.mu.Lock()
		version := l.replicas.Version
		mustResend := l.oldHandles > 0 || l.commitsToResend > 0
		l.commitsToResend = max(l.commitsToResend-1, 0)
		l.mu.Unlock()
		if mustResend {
			if err := l.resend(root); err != nil {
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

// resend enqueues every chunk that root reaches and the committed head does not. New replicas fetch the head's chunks
// by themselves. It walks both trees level by level.
func (l *Link) resend(root sandbox.Hash) error {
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
				// An error only means that more chunks are sent than necessary.
				c, _ := h.Get(hash)
				nextOld = append(nextOld, c.Refs...)
			}
		}
		fresh, old = nextFresh, nextOld
	}
	return h.Sync()
}

// ReportLagging tells the cluster of every replica that may lack chunks. Call it before the sandbox sleeps. The loss of
// this node makes the cluster check the replicas of the sandboxes that are awake here, and of no others.
func (l *Link) ReportLagging() {
	for waited := time.Duration(0); len(l.unanswered()) > 0 && waited < retryEvery; waited += time.Millisecond {
		time.Sleep(time.Millisecond)
	}
	behind := l.unanswered()
	l.mu.Lock()
	behind = slices.AppendSeq(behind, maps.Keys(l.missed))
	l.mu.Unlock()
	for _, node := range behind {
		if l.catalog == nil && l.n.Cluster.ReportBehind(l.n.ctx, node, []string{l.store}) != nil {
			l.n.noteMissed(node, l.store)
		}
	}
}

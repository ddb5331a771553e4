package replicas

import (
	"slices"

	"github.com/sandbar-edge/sandbar/storage/internal/bucket"
	"github.com/sandbar-edge/sandbar/storage/internal/chunks"
)

// An item is a chunk in an outbox. The link's mutex guards sent, has and synced.
type item struct {
	chunks.Record
	link      *Link
	number    uint64
	sent, has []string // the nodes, or the bucket, that were sent the chunk and that have stored it
	synced    bool
}

// enqueue puts a chunk, which this node has already stored, in the outbox.
func (l *Link) enqueue(r chunks.Record) {
	l.mu.Lock()
	l.last++
	it := &item{Record: r, link: l, number: l.last}
	l.outbox = append(l.outbox, it)
	l.bytes = l.bytes + len(r.Bytes)
	l.gathered = l.gathered + len(r.Bytes)
	l.n.unsynced.Add(int64(len(r.Bytes)))
	l.markIfReplicated(it)
	due := l.gathered >= sendAfter && (l.catalog == nil || l.gathered >= bucket.PackBytes)
	l.mu.Unlock()
	if due {
		l.send()
	}
}

// markIfReplicated marks an item as synced if it is on enough replicas. This node's own copy counts, since a commit
// syncs the local disk first. The caller must hold l.mu.
func (l *Link) markIfReplicated(it *item) {
	has := func(id string) bool { return id == l.n.self || slices.Contains(it.has, id) }
	if !it.synced && (l.catalog != nil && has(l.replicas.Bucket) || l.replicas.Enough(has, l.n.region)) {
		it.synced = true
		l.bytes = l.bytes - len(it.Bytes)
		l.n.unsynced.Add(-int64(len(it.Bytes)))
		l.synced++
		if l.progress != nil {
			close(l.progress)
			l.progress = nil
		}
	}
}

func (l *Link) trim() {
	l.outbox = slices.DeleteFunc(l.outbox, func(it *item) bool { return it.synced })
}

// send sends each item of the outbox to every replica that has not been sent it yet.
func (l *Link) send() {
	l.mu.Lock()
	l.trim()
	targets := l.replicas.Nodes
	batches := map[string][]*item{}
	if l.catalog != nil {
		targets = []string{l.replicas.Bucket}
	}
	for _, to := range targets {
		for _, it := range l.outbox {
			if to != l.n.self && !slices.Contains(it.sent, to) {
				it.sent, batches[to] = append(it.sent, to), append(batches[to], it)
				l.owed[to]++
			}
		}
	}
	l.gathered = 0
	l.mu.Unlock()
	for to, items := range batches {
		if l.catalog == nil {
			l.n.push(to, items)
		} else {
			l.n.upload(l.store, items)
		}
	}
}

// answered records whether a node or the bucket has stored the item.
func (it *item) answered(by string, stored bool) {
	l := it.link
	l.mu.Lock()
	defer l.mu.Unlock()
	l.owed[by]--
	if stored {
		it.has = append(it.has, by)
		l.markIfReplicated(it)
		return
	}
	it.sent = slices.DeleteFunc(it.sent, func(id string) bool { return id == by })
	if l.catalog == nil {
		l.missed[by] = true
		l.n.noteMissed(by, l.store)
	}
}

// unanswered returns the nodes, or the bucket, that have yet to answer for some item.
func (l *Link) unanswered() (targets []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for target, items := range l.owed {
		if items > 0 {
			targets = append(targets, target)
		}
	}
	return targets
}

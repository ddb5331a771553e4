package replicas

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage/internal/bucket"
	"github.com/sandbar-edge/sandbar/storage/internal/chunks"
)

const (
	// A writer waits while its workspace has this much that is not yet on enough
	// replicas, or while the node has too much and the workspace has some.
	maxOutbox, maxUnsynced, someOutbox = 24 << 20, 256 << 20, 512 << 10
	// sendAfter is how much gathers before it is sent, if no commit comes first.
	sendAfter = 256 << 10

	retryEvery = 250 * time.Millisecond
	// Ticks without progress, which are counted so that a pause is not taken for them.
	// Giving up comes well after a dead replica has lost its lease and been replaced.
	// While chunks are on their way, over however slow a link, it comes much later.
	mendEvery, giveUpAfter, giveUpSending = 4, 40, 300
)

// A Link connects one open workspace to its store's replicas.
type Link struct {
	n       *Network
	store   string
	catalog *bucket.Catalog // if the store is in a bucket
	base    sandbox.Hash    // the head; only Publish uses it

	mu       sync.Mutex
	replicas sandbox.Replicas
	outbox   []*item // in order; not yet on enough replicas
	last     uint64
	bytes    int // in the outbox
	gathered int // of those, not yet sent
	synced   uint64
	owed     map[string]int  // items sent and not answered for, by target
	missed   map[string]bool // targets that have failed to take one
	progress chan struct{}   // if set, closed when synced rises

	// Chunks that were put under earlier replicas may still be committed while a
	// handle from then is open, and by the two commits after its end.
	handles, oldHandles, doubtful int
}

// An item is a chunk on its way. The link's mutex guards its lists.
type item struct {
	chunks.Record
	link      *Link
	number    uint64
	sent, has []string // nodes, or the bucket
	synced    bool
}

// Link opens a store at a head, and returns the first handle on it.
func (n *Network) Link(store string, replicas sandbox.Replicas, head sandbox.Hash) (*Link, chunks.Handle, error) {
	l := &Link{n: n, store: store, base: head, replicas: replicas, owed: map[string]int{}, missed: map[string]bool{}}
	if replicas.Bucket != "" {
		if replicas.Bucket != n.BucketURL {
			return nil, nil, sandbox.Unavailable.Errorf("the sandbox's files are in %s, which this node does not have", replicas.Bucket)
		}
		l.catalog = n.Bucket.Catalog(store)
	}
	return l, l.open(head), nil
}

// alone needs l.mu.
func (l *Link) alone() bool { return len(l.replicas.Nodes) == 1 && l.replicas.Nodes[0] == l.n.self }

func (l *Link) current() (sandbox.Replicas, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replicas, l.alone()
}

func (l *Link) adopt(replicas sandbox.Replicas) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if replicas.Version < l.replicas.Version {
		return
	}
	changed := replicas.Version > l.replicas.Version
	if l.replicas = replicas; changed {
		l.oldHandles = l.handles
		for _, it := range l.outbox {
			l.settle(it)
		}
		l.trim()
	}
}

// post puts a chunk, which this node has, in the outbox.
func (l *Link) post(r chunks.Record) {
	l.mu.Lock()
	l.last++
	it := &item{Record: r, link: l, number: l.last}
	l.outbox, l.bytes, l.gathered = append(l.outbox, it), l.bytes+len(r.Bytes), l.gathered+len(r.Bytes)
	l.n.unsynced.Add(int64(len(r.Bytes)))
	l.settle(it)
	due := l.gathered >= sendAfter && (l.catalog == nil || l.gathered >= bucket.PackBytes)
	l.mu.Unlock()
	if due {
		l.send()
	}
}

// settle notes whether an item is on enough replicas. This node's own copy counts,
// since a commit syncs that first. It needs l.mu.
func (l *Link) settle(it *item) {
	has := func(id string) bool { return id == l.n.self || slices.Contains(it.has, id) }
	if !it.synced && (l.catalog != nil && has(l.replicas.Bucket) || l.replicas.Enough(has, l.n.region)) {
		it.synced, l.bytes = true, l.bytes-len(it.Bytes)
		l.n.unsynced.Add(-int64(len(it.Bytes)))
		if l.synced++; l.progress != nil {
			close(l.progress)
			l.progress = nil
		}
	}
}

func (l *Link) trim() {
	l.outbox = slices.DeleteFunc(l.outbox, func(it *item) bool { return it.synced })
}

// send sends each item to every replica that neither has it nor is being sent it.
func (l *Link) send() {
	l.mu.Lock()
	l.trim()
	targets, batches := l.replicas.Nodes, map[string][]*item{}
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

// answered hears what came of sending an item.
func (it *item) answered(by string, stored bool) {
	l := it.link
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.owed[by]--; stored {
		it.has = append(it.has, by)
		l.settle(it)
		return
	}
	it.sent = slices.DeleteFunc(it.sent, func(id string) bool { return id == by })
	if l.catalog == nil {
		l.missed[by] = true
		l.n.noteMissed(by, l.store)
	}
}

// owing returns the targets that have yet to answer for some item.
func (l *Link) owing() (targets []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for target, items := range l.owed {
		if items > 0 {
			targets = append(targets, target)
		}
	}
	return targets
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

// wait sends, and sends again, until done holds. Done is called with l.mu held.
func (l *Link) wait(done func() bool) error {
	var tick <-chan time.Time
	for stalled, synced := 0, uint64(0); ; {
		l.mu.Lock()
		if done() {
			l.mu.Unlock()
			return nil
		}
		if l.synced != synced {
			stalled, synced = 0, l.synced
		}
		if l.progress == nil {
			l.progress = make(chan struct{})
		}
		progress := l.progress
		l.mu.Unlock()
		if tick == nil {
			tick = time.Tick(retryEvery)
			l.send()
		}
		select {
		case <-progress:
			continue
		case <-l.n.ctx.Done():
			return errClosed
		case <-tick:
		}
		if stalled++; stalled > giveUpSending || stalled > giveUpAfter && len(l.owing()) == 0 {
			return l.tooFew()
		} else if stalled%mendEvery == 1 && l.catalog == nil {
			l.n.spawn(l.mend)
		}
		l.send()
	}
}

func (l *Link) mend() {
	ctx, cancel := context.WithTimeout(l.n.ctx, mendEvery*retryEvery)
	defer cancel()
	if replicas, err := l.n.Cluster.Mend(ctx, l.store); err == nil {
		l.adopt(replicas)
		l.send()
	}
}

func (l *Link) tooFew() error {
	if l.catalog != nil {
		return sandbox.Unavailable.Errorf("the sandbox's bucket does not take writes, so nothing was changed; the node's log says why")
	}
	return sandbox.Unavailable.Errorf(`too few of the nodes that keep the sandbox's files are up and have room, so nothing was changed; see "sandbar cluster"`)
}

// Writable fails if too few replicas are up for a commit, and no others can be had.
func (l *Link) Writable() error {
	enough := func() bool {
		replicas, alone := l.current()
		return alone || l.catalog != nil || replicas.Enough(l.n.live, l.n.region)
	}
	if !enough() {
		if l.mend(); !enough() {
			return l.tooFew()
		}
	}
	return nil
}

// throttle holds a writer back to the speed of the replicas.
func (l *Link) throttle() error {
	return l.wait(func() bool { return l.bytes < someOutbox || l.bytes < maxOutbox && l.n.unsynced.Load() < maxUnsynced })
}

// A Commit makes root the head, unless the replicas are no longer at version. It
// returns them as they are.
type Commit func(root sandbox.Hash, version uint64) (_ sandbox.Replicas, committed bool, _ error)

// Publish commits a root once every chunk that was put is on enough replicas. Those
// chunks must be synced on this node, and one call may be in progress at a time.
func (l *Link) Publish(root sandbox.Hash, commit Commit) error {
	for {
		l.mu.Lock()
		version, doubtful := l.replicas.Version, l.oldHandles > 0 || l.doubtful > 0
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
		if l.adopt(replicas); committed {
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
			if both[hash] = skip[hash]; skip[hash] {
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

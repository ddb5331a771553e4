package replicas

import (
	"context"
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
	n     *Network
	store string
	// namespace is the one whose share of the replicas' disks it takes. It is "" for a restore.
	namespace string
	catalog   *bucket.Catalog // if the store is in a bucket
	base      sandbox.Hash    // the head; only Publish uses it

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

// Link opens a store at a head, and returns the first handle on it.
func (n *Network) Link(
	namespace, store string,
	replicas sandbox.Replicas,
	head sandbox.Hash,
) (*Link, chunks.Handle, error) {
	l := &Link{
		n:         n,
		namespace: namespace,
		store:     store,
		base:      head,
		replicas:  replicas,
		owed:      map[string]int{},
		missed:    map[string]bool{},
	}
	if replicas.Bucket != "" {
		if replicas.Bucket != n.BucketURL {
			return nil, nil, sandbox.Unavailable.Errorf(
				"the sandbox's files are in %s, which this node does not have",
				replicas.Bucket,
			)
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
	l.replicas = replicas
	if changed {
		l.oldHandles = l.handles
		for _, it := range l.outbox {
			l.settle(it)
		}
		l.trim()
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
			stalled = 0
			synced = l.synced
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
			return sandbox.ErrShuttingDown
		case <-tick:
		}
		stalled++
		if stalled > giveUpSending || stalled > giveUpAfter && len(l.owing()) == 0 {
			return l.tooFew()
		}
		if stalled%mendEvery == 1 && l.catalog == nil {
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
		return sandbox.Unavailable.Errorf(
			"the sandbox's bucket does not take writes, so nothing was changed; the node's log says why",
		)
	}
	return sandbox.Unavailable.Errorf(
		`too few of the nodes that keep the sandbox's files are up and have room, so nothing was changed; ` +
			`see "sandbar cluster"`,
	)
}

// Writable fails if too few replicas are up for a commit, and no others can be had.
func (l *Link) Writable() error {
	enough := func() bool {
		replicas, alone := l.current()
		return alone || l.catalog != nil || replicas.Enough(l.n.live, l.n.region)
	}
	if !enough() {
		l.mend()
		if !enough() {
			return l.tooFew()
		}
	}
	return nil
}

// throttle holds a writer back to the speed of the replicas.
func (l *Link) throttle() error {
	return l.wait(func() bool {
		return l.bytes < someOutbox || l.bytes < maxOutbox && l.n.unsynced.Load() < maxUnsynced
	})
}

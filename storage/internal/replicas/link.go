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
	// A writer waits while its outbox holds maxOutbox bytes that are not yet on enough replicas. It also waits while
	// all outboxes together hold maxUnsynced bytes, unless its own holds less than someOutbox.
	maxOutbox, maxUnsynced, someOutbox = 24 << 20, 256 << 20, 512 << 10
	// sendAfter is how many bytes gather before they are sent, unless a commit sends them first.
	sendAfter = 256 << 10

	retryEvery = 250 * time.Millisecond

	// The limits below are numbers of retries without progress. They are not durations, so that a pause of this
	// process is not mistaken for a stall.

	// replaceEvery is how often a waiting commit asks for new replicas.
	replaceEvery = 4
	// giveUpAfter is when a commit fails. That is well after a dead replica has lost its lease and been replaced.
	giveUpAfter = 40
	// giveUpSending takes the place of giveUpAfter while chunks are still being sent, over however slow a link.
	giveUpSending = 300
)

// A Link connects one open workspace to its store's replicas.
type Link struct {
	n     *Network
	store string
	// namespace is the namespace whose share of the replicas' disks the chunks count against. It is "" for a restore.
	namespace string
	catalog   *bucket.Catalog // if the store is in a bucket
	base      sandbox.Hash    // the committed head; only Publish uses it

	mu       sync.Mutex
	replicas sandbox.Replicas
	outbox   []*item // chunks that are not yet on enough replicas, in order
	last     uint64
	bytes    int // the size of the outbox
	gathered int // bytes of the outbox that have not been sent yet
	synced   uint64
	owed     map[string]int  // items that were sent and not yet answered, by node or bucket
	missed   map[string]bool // nodes that have failed to store an item
	progress chan struct{}   // if set, closed when synced rises

	// Chunks that went to earlier replicas can still become part of a commit: while a handle from that time is open
	// (oldHandles), and in the two commits after its release (commitsToResend). Publish sends such chunks again.
	handles, oldHandles, commitsToResend int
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

// alone reports whether this node is the only replica. The caller must hold l.mu.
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
			l.markIfReplicated(it)
		}
		l.trim()
	}
}

// wait sends the outbox, and keeps resending it, until done returns true. It calls done with l.mu held.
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
		if stalled > giveUpSending || stalled > giveUpAfter && len(l.unanswered()) == 0 {
			return l.tooFew()
		}
		if stalled%replaceEvery == 1 && l.catalog == nil {
			l.n.spawn(l.replaceDownReplicas)
		}
		l.send()
	}
}

func (l *Link) replaceDownReplicas() {
	ctx, cancel := context.WithTimeout(l.n.ctx, replaceEvery*retryEvery)
	defer cancel()
	if replicas, err := l.n.Cluster.ReplaceDownReplicas(ctx, l.store); err == nil {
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

// Writable fails if too few replicas are up for a commit, and the cluster cannot replace them.
func (l *Link) Writable() error {
	enough := func() bool {
		replicas, alone := l.current()
		return alone || l.catalog != nil || replicas.Enough(l.n.live, l.n.region)
	}
	if !enough() {
		l.replaceDownReplicas()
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

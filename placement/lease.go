package placement

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

const (
	// leaseTerm is long enough to span an election. It is most of the time that a failover takes.
	leaseTerm  = 3 * time.Second
	renewEvery = 500 * time.Millisecond
	// After cutOffAfter renewals in a row go unanswered, the node counts as cut off, and requests stop waiting for a
	// quorum. Renewals are counted, not timed, so that a pause of this process is not mistaken for a partition.
	cutOffAfter = 8
)

var errRevoked = sandbox.StaleOwner.Errorf("the node lost its lease, and with it the sandbox")

// sinceBoot reads a clock that, unlike Go's monotonic clock, keeps running while the machine is suspended.
func sinceBoot() time.Duration {
	var t unix.Timespec
	// This cannot fail for a valid clock.
	unix.ClockGettime(unix.CLOCK_BOOTTIME, &t)
	return time.Duration(t.Nano())
}

// A Lease is this process's right to act for the sandboxes that it owns.
//
// A lease lapses if it is not renewed in time, and work then waits. A later renewal makes the same lease valid again,
// unless the leader has revoked it meanwhile. After a revocation the node asks for a new lease, which has a new session
// number and owns no sandboxes.
type Lease struct {
	*process
	client *leaderClient
	local  *LocalCopy

	until   atomic.Int64 // when the lease lapses, by process.now; 0 without a lease
	missed  atomic.Int32 // renewals sent since the last answer
	lapses  atomic.Int64
	leaving atomic.Bool // the node is shutting down
	// capabilities are what the node offers when it asks for a lease.
	capabilities atomic.Pointer[[]string]
	// pendingSweeps and replicaChanges come from the answer to the last renewal.
	pendingSweeps  atomic.Int64
	replicaChanges atomic.Uint64

	mu       sync.Mutex
	session  uint64          // 0 without a lease
	owning   context.Context // ends with the lease
	revoke   context.CancelCauseFunc
	held     bool // the process has held a lease at some time
	finished bool // no new lease is wanted
	changed  signal
}

func newLease(p *process, client *leaderClient, local *LocalCopy) *Lease {
	l := &Lease{process: p, client: client, local: local}
	l.missed.Store(1)
	l.capabilities.Store(new(p.cfg.Node.Capabilities))
	return l
}

// answered reports whether the leader is answering renewals in good time.
func (l *Lease) answered() bool { return l.missed.Load() <= 1 && l.everHeld() }

func (l *Lease) everHeld() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.held
}

// current names the present lease, and returns a context that ends with it. The context is nil before the first lease.
func (l *Lease) current() (state.Lease, context.Context) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return state.Lease{Node: l.cfg.Node.ID, Session: l.session}, l.owning
}

// stopAsking keeps the node from asking for another lease once the present lease has ended.
func (l *Lease) stopAsking() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.finished = true
}

// Context ends when the present lease is revoked or given up. Unlike Owned.Context, it outlasts a sandbox's sleep.
func (l *Lease) Context() context.Context {
	if _, owning := l.current(); owning != nil {
		return owning
	}
	return l.ctx
}

// Valid reports whether the node holds its lease at this moment.
func (l *Lease) Valid() bool {
	return l.now() < time.Duration(l.until.Load()) && l.ctx.Err() == nil
}

// await waits until the lease is valid. It fails if ctx or owning ends first, or the node is cut off from a quorum.
func (l *Lease) await(ctx, owning context.Context) error {
	for {
		// Validity is read before owning, so that a new lease after a revocation does not count as the old lease.
		valid := l.Valid()
		if owning.Err() != nil {
			return context.Cause(owning)
		}
		if valid {
			return nil
		}
		l.mu.Lock()
		changed := l.changed.next()
		l.mu.Unlock()
		quorum := l.client.quorumContext()
		if l.Valid() {
			continue
		}
		select {
		case <-changed:
		case <-owning.Done():
		case <-quorum.Done():
			return context.Cause(quorum)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// Ready waits until the node has a lease and its local copy has caught up, however long that takes.
func (l *Lease) Ready(ctx context.Context) error {
	ctx, done := sandbox.Within(ctx, l.ctx)
	defer done()
	for !l.Valid() || !l.inLocalCopy() {
		if !sandbox.Pause(ctx, 2*time.Millisecond) {
			return context.Cause(ctx)
		}
	}
	return nil
}

// Serving reports whether the node has its lease, and takes sandboxes.
func (l *Lease) Serving() bool {
	return l.Valid() && l.inLocalCopy() && l.local.node(l.cfg.Node.ID).Serving()
}

// inLocalCopy reports whether the local copy has caught up as far as the present lease.
func (l *Lease) inLocalCopy() bool {
	lease, _ := l.current()
	return l.local.node(lease.Node).Session == lease.Session && l.local.freshUntil.Load() != 0
}

// Lapses counts the times that the lease has lapsed or been revoked.
func (l *Lease) Lapses() int64 { return l.lapses.Load() }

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
	// leaseTerm is long enough for an election, and is most of a failover's time.
	leaseTerm  = 3 * time.Second
	renewEvery = 500 * time.Millisecond
	// After this many renewals in a row go unanswered, the node is cut off and stops
	// keeping requests waiting. They are counted, not timed, so that a pause is not
	// taken for one.
	cutOffAfter = 8
	// trustFor is how long tokens and policies are used without contact.
	trustFor = 5 * time.Minute
)

var (
	errCutOff = sandbox.Unavailable.Errorf(
		"this node cannot reach a quorum of the cluster; try another node, or again later",
	)
	errRevoked = sandbox.StaleOwner.Errorf("the node lost its lease, and with it the sandbox")
)

// now reads a clock that, unlike Go's, runs on while the machine is suspended.
func now() time.Duration {
	var t unix.Timespec
	unix.ClockGettime(unix.CLOCK_BOOTTIME, &t) // cannot fail for this clock
	return time.Duration(t.Nano())
}

// lease is this process's right to act for the sandboxes that it owns.
type lease struct {
	until   atomic.Int64 // by now; 0 without a lease
	trusted atomic.Int64 // likewise, for tokens and policies
	missed  atomic.Int32 // renewals sent since one was answered
	// These are as the last answer had them.
	chores  atomic.Int64
	reseats atomic.Uint64

	mu       sync.Mutex
	session  uint64          // 0 without a lease
	owning   context.Context // ends with the lease
	revoke   context.CancelCauseFunc
	touch    context.Context
	cutOff   context.CancelCauseFunc
	held     bool // at any time
	finished bool // no new lease is wanted
	changed  signal
}

func (l *lease) init(parent context.Context) {
	l.touch, l.cutOff = context.WithCancelCause(parent)
	l.missed.Store(1)
}

// answered reports whether the leader is answering renewals in good time.
func (l *lease) answered() bool { return l.missed.Load() <= 1 && l.everHeld() }

func (l *lease) everHeld() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.held
}

func (r *Registry) currentLease() (state.Lease, context.Context) {
	r.lease.mu.Lock()
	defer r.lease.mu.Unlock()
	return state.Lease{Node: r.cfg.Node.ID, Session: r.lease.session}, r.lease.owning
}

// InTouch returns a context that ends when the node has been unable to reach a
// quorum for some seconds. If that is so now, it has ended.
func (r *Registry) InTouch() context.Context {
	r.lease.mu.Lock()
	defer r.lease.mu.Unlock()
	return r.lease.touch
}

// Valid reports whether the node holds its lease at this moment.
func (r *Registry) Valid() bool {
	return now() < time.Duration(r.lease.until.Load()) && r.ctx.Err() == nil
}

// awaitLease returns once the node's lease is valid, if that comes before owning
// ends or the node is cut off.
func (r *Registry) awaitLease(ctx, owning context.Context) error {
	for {
		// In this order, since a lease that follows a revoked one does not count.
		valid := r.Valid()
		if owning.Err() != nil {
			return context.Cause(owning)
		}
		if valid {
			return nil
		}
		r.lease.mu.Lock()
		changed := r.lease.changed.next()
		touch := r.lease.touch
		r.lease.mu.Unlock()
		if r.Valid() {
			continue
		}
		select {
		case <-changed:
		case <-owning.Done():
		case <-touch.Done():
			return context.Cause(touch)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// Ready returns once the node has a lease and knows the cluster, however long that takes.
func (r *Registry) Ready(ctx context.Context) error {
	ctx, done := sandbox.Within(ctx, r.ctx)
	defer done()
	for !r.Valid() || !r.knowsOwnLease() {
		if !sandbox.Pause(ctx, 2*time.Millisecond) {
			return context.Cause(ctx)
		}
	}
	return nil
}

// Serving reports whether the node has its lease, and takes sandboxes.
func (r *Registry) Serving() bool {
	return r.Valid() && r.knowsOwnLease() && r.Node(r.cfg.Node.ID).Serving()
}

func (r *Registry) knowsOwnLease() bool {
	lease, _ := r.currentLease()
	return r.Node(lease.Node).Session == lease.Session && r.lease.trusted.Load() != 0
}

// Lapses counts the times that the node has been without its lease.
func (r *Registry) Lapses() int64 { return r.lapses.Load() }

// Trusts reports whether the node's copy of tokens and policies is recent enough to use.
func (r *Registry) Trusts() bool { return now() < time.Duration(r.lease.trusted.Load()) }

// Trusted fails unless it is. A node that has just started waits for its first.
func (r *Registry) Trusted(ctx context.Context) error {
	for !r.Trusts() {
		if touch := r.InTouch(); touch.Err() != nil {
			return context.Cause(touch)
		}
		if !sandbox.Pause(ctx, 10*time.Millisecond) {
			return context.Cause(ctx)
		}
	}
	return nil
}

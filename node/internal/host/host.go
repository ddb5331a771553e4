// Package host runs the sandboxes that this node owns.
package host

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates"
	"github.com/sandbar-edge/sandbar/placement"
	"github.com/sandbar-edge/sandbar/storage"
)

// Config is what a Host is made of.
type Config struct {
	Registry *placement.Registry
	Storage  *storage.Storage
	Isolates *isolates.Pool
	Log      *slog.Logger
	// MemoryLimit is how many bytes the node and its workers may hold before
	// sandboxes are put to sleep. With 0 it is 80% of the machine's or the cgroup's.
	MemoryLimit int64
	// Automatic hears of what the host does by itself, and why.
	Automatic func(record *placement.Record, action, reason string)
}

// A Host is an op.Doer for the sandboxes of this node.
type Host struct {
	Config
	watchers watchers
	memory   memory
	stop     context.CancelFunc
	tasks    sync.WaitGroup

	mu     sync.Mutex
	boxes  map[sandbox.Key]*box // all that are not asleep
	closed bool
}

// A box is a sandbox's place in the lifecycle. The host's mutex guards it.
type box struct {
	key     sandbox.Key
	phase   phase
	changed chan struct{} // closed when the phase changes
	session *session      // while it runs or stops
}

// New starts a host, and the clocks of its sandboxes.
func New(cfg Config) *Host {
	ctx, stop := context.WithCancel(context.Background())
	h := &Host{Config: cfg, stop: stop, boxes: map[sandbox.Key]*box{}, memory: newMemory(cfg.MemoryLimit)}
	h.tasks.Go(func() { every(ctx, clockTick, h.tickAwake) })
	h.tasks.Go(func() { every(ctx, time.Second, h.expirySweeper()) })
	h.tasks.Go(func() { every(ctx, 500*time.Millisecond, h.relieve) })
	return h
}

// Close puts every sandbox to sleep, with its files committed.
func (h *Host) Close() {
	h.stop()
	h.tasks.Wait()
	h.mu.Lock()
	h.closed = true
	var keys []sandbox.Key
	for key := range h.boxes {
		keys = append(keys, key)
	}
	h.mu.Unlock()
	inParallel(keys, func(key sandbox.Key) {
		if err := h.halt(context.Background(), key, halt{why: "the node is shutting down"}); err != nil {
			h.Log.Error("a sandbox did not stop cleanly", "namespace", key.Namespace, "sandbox", key.Name, "error", err)
		}
	})
}

// inParallel works on enough items at once for their commits to share syncs.
func inParallel[T any](items []T, do func(T)) {
	var all sync.WaitGroup
	slots := make(chan struct{}, 128)
	for _, item := range items {
		slots <- struct{}{}
		all.Go(func() { do(item); <-slots })
	}
	all.Wait()
}

// step applies an event. It needs h.mu.
func (h *Host) step(b *box, e event) action {
	next := transitions[b.phase][e]
	if next.to != b.phase {
		close(b.changed)
		b.phase, b.changed = next.to, make(chan struct{})
	}
	if h.boxes[b.key] = b; b.phase == asleep {
		delete(h.boxes, b.key)
	}
	return next.do
}

// send sends an event until it need not wait, if allow agrees. Unless it fails it
// returns with h.mu held.
func (h *Host) send(ctx context.Context, key sandbox.Key, e event, allow func(*box) error) (*box, action, error) {
	for {
		h.mu.Lock()
		b := h.boxes[key]
		if b == nil {
			b = &box{key: key, changed: make(chan struct{})}
		}
		if err := allow(b); err != nil {
			h.mu.Unlock()
			return nil, nothing, err
		}
		if do := h.step(b, e); do != wait {
			return b, do, nil
		}
		changed := b.changed
		h.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, nothing, context.Cause(ctx)
		}
	}
}

// settle ends a start or a stop. A sandbox with no record cannot be failed.
func (h *Host) settle(b *box, err error) {
	if err == nil {
		h.step(b, succeeded)
	} else if h.step(b, broke); h.Registry.Record(b.key) == nil {
		delete(h.boxes, b.key)
	}
}

// enter wakes a sandbox if need be, and counts a request as in progress until leave.
func (h *Host) enter(ctx context.Context, key sandbox.Key, create bool) (*session, error) {
	b, do, err := h.send(ctx, key, use, func(*box) error {
		if h.closed {
			return sandbox.Unavailable.Errorf("the node is shutting down; try again")
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	defer h.mu.Unlock()
	if do == start {
		h.mu.Unlock()
		s, err := h.wake(key, create)
		h.mu.Lock()
		b.session = s
		if h.settle(b, err); err != nil {
			return nil, err
		}
	}
	b.session.requests++
	return b.session, nil
}

func (h *Host) leave(s *session) {
	h.mu.Lock()
	defer h.mu.Unlock()
	s.lastUsed = time.Now()
	if s.requests--; s.requests == 0 && s.quiet != nil {
		close(s.quiet)
		s.quiet = nil
	}
}

func (h *Host) record(key sandbox.Key) (*placement.Record, error) {
	if record := h.Registry.Record(key); record != nil {
		return record, nil
	}
	return nil, sandbox.SandboxNotFound.Errorf("there is no sandbox %q; a run, a write or a PUT creates it", key.Name)
}

// A halt says how to stop a sandbox.
type halt struct {
	why    string
	grace  time.Duration // for requests in progress, before they are cancelled
	delete bool
	// only, if set, must hold of the sandbox's session, which is nil if it has none.
	only func(*session) bool
}

var errNotDue = errors.New("the reason to stop has passed")

// halt puts a sandbox to sleep or deletes it, from any phase.
func (h *Host) halt(ctx context.Context, key sandbox.Key, how halt) error {
	b, _, err := h.send(ctx, key, stop, func(b *box) error {
		if how.only != nil && (b.phase == starting || b.phase == stopping || !how.only(b.session)) {
			return errNotDue
		}
		return nil
	})
	if err != nil {
		return err
	}
	s, quiet := b.session, make(chan struct{})
	if s != nil && s.requests > 0 {
		s.quiet = quiet
	} else {
		close(quiet)
	}
	h.mu.Unlock()

	if s != nil {
		select {
		case <-quiet:
		case <-time.After(how.grace):
		}
		err = s.end(how.why, !how.delete)
	}
	if record := h.Registry.Record(key); how.delete && record != nil {
		if _, err = h.Registry.Delete(record.Fence()); err == nil {
			h.Storage.Forget(record.Store)
			h.watchers.end(record.ID)
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	b.session = nil
	h.settle(b, err)
	return err
}

// Describe returns a sandbox as clients see it. It wakes nothing.
func (h *Host) Describe(record *placement.Record) *sandbox.Sandbox {
	view := &sandbox.Sandbox{
		ID: record.ID, Name: record.Name, State: sandbox.Sleeping, Node: record.Owner, Region: h.Registry.Self().Region,
		Epoch: record.Epoch, Generation: record.Generation, Copies: len(record.Replicas), Spec: record.Spec, CreatedAt: record.CreatedAt,
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	switch b := h.boxes[record.Key]; {
	case b == nil:
	case b.phase == failed:
		view.State = sandbox.Failed
	case b.phase == starting:
		view.State, view.AwakeReason = sandbox.Starting, "request"
	case b.session != nil:
		view.State, view.AwakeReason = sandbox.Running, b.session.awakeReason()
	}
	return view
}

// Awake counts the sandboxes that are not asleep.
func (h *Host) Awake() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.boxes)
}

// Package host runs the sandboxes that this node owns.
package host

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandbar-edge/sandbar/internal/egress"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates"
	"github.com/sandbar-edge/sandbar/node/internal/audit"
	"github.com/sandbar-edge/sandbar/node/internal/languages"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/node/internal/usage"
	"github.com/sandbar-edge/sandbar/placement"
	"github.com/sandbar-edge/sandbar/storage"
	"github.com/sandbar-edge/sandbar/vms"
)

// Config is what a Host is made of.
type Config struct {
	Registry  *placement.Registry
	Storage   *storage.Storage
	Isolates  *isolates.Pool
	VMs       *vms.Pool
	Gate      *egress.Gate
	Languages languages.Table
	Log       *slog.Logger
	// MemoryLimit is how many bytes the node, its workers and its guests may hold before
	// sandboxes are put to sleep.
	MemoryLimit int64
	// Rouse wakes a sandbox wherever it now is.
	Rouse func(context.Context, sandbox.Key) error
	// Execute carries out a request of this node's, with its audit and its metering.
	Execute func(context.Context, op.Request, op.Emit) error
	// Spent hears of what a sandbox has used outside any request. A run without one has no ID.
	Spent func(namespace, sandboxID string, used usage.Totals)
	// Overdrawn reports whether a namespace is far past its processor time.
	Overdrawn func(namespace string) bool
	// Record audits what code did, and how that ended.
	Record func(key sandbox.Key, sandboxID string, e audit.Event, err error)
	// Automatic hears of what the host does by itself, and why.
	Automatic func(record *placement.Record, action, reason string)
}

// A Host is an op.Doer for the sandboxes of this node.
type Host struct {
	Config
	watchers       watchers
	polls          polls
	desks          desks
	memory         *memory
	stop           context.CancelFunc
	tasks, rousing sync.WaitGroup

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
	settled time.Time
}

// New starts a host, and the clocks of its sandboxes.
func New(cfg Config) *Host {
	ctx, stop := context.WithCancel(context.Background())
	h := &Host{
		Config: cfg,
		stop:   stop,
		boxes:  map[sandbox.Key]*box{},
		memory: newMemory(cfg.MemoryLimit),
		polls:  polls{byID: map[string]map[string]*polled{}},
	}
	h.tasks.Go(func() { sandbox.Every(ctx, clockTick, h.tickAwake) })
	h.tasks.Go(func() { sandbox.Every(ctx, clockTick/4, h.drainer()) })
	h.tasks.Go(func() { sandbox.Every(ctx, time.Second, h.loadReporter()) })
	h.tasks.Go(func() { sandbox.Every(ctx, recordEvery, h.record) })
	h.tasks.Go(func() { sandbox.Every(ctx, 500*time.Millisecond, h.relieve) })
	h.tasks.Go(func() { h.guardMemory(ctx) })
	h.tasks.Go(func() { sandbox.Every(ctx, time.Second, h.tickMeters) })
	return h
}

// inParallel works on enough items at once for their commits to share syncs.
func inParallel[T any](items []T, do func(T)) {
	var all errgroup.Group
	all.SetLimit(128)
	for _, item := range items {
		all.Go(func() error {
			do(item)
			return nil
		})
	}
	all.Wait()
}

// awaitUpTo leaves a clock's work to go on alone if it takes longer, so that one slow sandbox
// holds up no other's.
func (h *Host) awaitUpTo(limit time.Duration, work []func()) {
	if len(work) == 0 {
		return
	}
	done, finish := context.WithCancel(context.Background())
	h.tasks.Go(func() {
		defer finish()
		inParallel(work, func(do func()) { do() })
	})
	sandbox.Pause(done, limit)
}

// step applies an event. It needs h.mu.
func (h *Host) step(b *box, e event) action {
	next := transitions[b.phase][e]
	if next.to != b.phase {
		close(b.changed)
		b.phase = next.to
		b.changed = make(chan struct{})
	}
	h.boxes[b.key] = b
	if b.phase == asleep {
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
		touch := context.Background()
		if ctx.Done() != nil { // a request's, as opposed to the host's own
			touch = h.Registry.InTouch()
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, nothing, context.Cause(ctx)
		case <-touch.Done():
			return nil, nothing, context.Cause(touch)
		}
	}
}

// settle ends a start or a stop. A sandbox that is another node's has not failed.
func (h *Host) settle(b *box, err error) {
	if err == nil {
		h.step(b, succeeded)
	} else {
		h.step(b, broke)
		if errors.Is(err, sandbox.StaleOwner) {
			delete(h.boxes, b.key)
		}
	}
	b.settled = time.Now()
}

// A visit is one request's use of a session.
type visit struct {
	*session
	round uint64
}

// enter wakes a sandbox if need be, and counts a request as in progress until leave.
func (h *Host) enter(ctx context.Context, key sandbox.Key) (visit, error) {
	for {
		b, do, err := h.send(ctx, key, use, func(*box) error {
			if h.closed {
				return errHandedOver
			}
			return nil
		})
		if err != nil {
			return visit{}, err
		}
		if do == proceed {
			defer h.mu.Unlock()
			b.session.requests++
			return visit{b.session, b.session.round}, nil
		}
		h.mu.Unlock()
		// The start goes on without its caller, until it is known whether it was recorded.
		err = h.patiently(context.Cause, func() error {
			s, err := h.wake(key)
			h.mu.Lock()
			defer h.mu.Unlock()
			b.session = s
			h.settle(b, err)
			return err
		})
		if err != nil {
			return visit{}, err
		}
	}
}

func (v visit) leave() {
	s := v.session
	s.h.mu.Lock()
	defer s.h.mu.Unlock()
	s.lastUsed = time.Now()
	if v.round < s.round {
		s.early--
	}
	s.requests--
	if s.requests == 0 && s.quiet != nil {
		close(s.quiet)
		s.quiet = nil
	}
}

// patiently waits for do, which waits for the cluster, unless the node is cut off from
// that. Then do goes on alone, and the error is cutOff's.
func (h *Host) patiently(cutOff func(context.Context) error, do func() error) error {
	touch := h.Registry.InTouch()
	done := make(chan error, 1)
	go func() { done <- do() }()
	select {
	case err := <-done:
		return err
	case <-touch.Done():
		return cutOff(touch)
	}
}

// unknown is the error for a change that may yet be recorded.
func unknown(context.Context) error {
	return sandbox.OutcomeUnknown.Errorf(
		"the node lost touch with the cluster during the request, which may or may not have had its effect; " +
			"check before repeating it",
	)
}

// Describe returns a sandbox as clients see it. It wakes nothing. If the sandbox is
// another node's, its state is as the record has it.
func (h *Host) Describe(record *placement.Record) *sandbox.Sandbox {
	owner := h.Registry.Node(record.Owner)
	view := &sandbox.Sandbox{
		ID:            record.ID,
		Name:          record.Name,
		State:         sandbox.Sleeping,
		Node:          owner.Name,
		Region:        owner.Region,
		Epoch:         record.Epoch,
		Generation:    record.Generation,
		Driver:        record.Driver,
		Copies:        h.Registry.Copies(record),
		Spec:          record.Spec,
		CreatedAt:     record.CreatedAt,
		NetworkPinned: record.NetworkPinned,
	}
	if record.Owned() && record.Owner == h.Registry.Self().ID {
		view.State, view.AwakeReason = h.State(record.Key)
		view.Notice = h.notice(record.Key)
	} else if record.Awake {
		view.State = sandbox.Running
		view.AwakeReason = "idle"
	}
	return view
}

// State returns the state of a sandbox that this node owns, and why it is awake.
func (h *Host) State(key sandbox.Key) (sandbox.State, string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch b := h.boxes[key]; {
	case b == nil:
	case b.phase == failed:
		return sandbox.Failed, ""
	case b.phase == starting:
		return sandbox.Starting, "request"
	case b.session != nil:
		return sandbox.Running, b.session.awakeReason()
	}
	return sandbox.Sleeping, ""
}

// Awake counts the sandboxes that are neither asleep nor failed.
func (h *Host) Awake() (count int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, b := range h.boxes {
		if b.phase != failed {
			count++
		}
	}
	return count
}

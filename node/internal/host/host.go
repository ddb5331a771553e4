// Package host keeps the sandboxes that this node owns: it wakes them, puts them to sleep, and hands them over.
//
// An operation's handler gets its sandbox in one of two forms. An Owned is a sandbox that may be asleep, and using it
// wakes nothing. An Awake has the sandbox's files open, and leads to its Runs, its Terminals and its Machine.
//
// The table in lifecycle.go says how a sandbox passes between asleep and awake. Background tasks put sandboxes to
// sleep when their clocks say so (clocks.go), when memory is short (relief.go), and when the node drains
// (handover.go). The host knows nothing of operations or doors, and reports what it does to the ledger.
package host

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandbar-edge/sandbar/internal/egress"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates"
	"github.com/sandbar-edge/sandbar/node/internal/languages"
	"github.com/sandbar-edge/sandbar/node/internal/ledger"
	"github.com/sandbar-edge/sandbar/node/internal/ledger/audit"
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
	Ledger    *ledger.Ledger
	Log       *slog.Logger
	// MemoryLimit is how many bytes the node, its workers and its guests may hold before sandboxes are put to sleep.
	MemoryLimit int64
}

// A Host has the sandboxes of this node.
type Host struct {
	Config
	watchers     watchers
	polls        polls
	terminalSets terminalSets
	memory       *memoryGuard

	stopTasks context.CancelFunc
	tasks     sync.WaitGroup
	// toResume carries the sandboxes that Resumable yields, until done is closed.
	toResume chan sandbox.Key
	done     chan struct{}

	mu     sync.Mutex
	slots  map[sandbox.Key]*slot // Every sandbox that is not asleep has a slot.
	closed bool
}

// New starts a host, and its background tasks.
func New(cfg Config) *Host {
	ctx, stop := context.WithCancel(context.Background())
	h := &Host{
		Config:    cfg,
		stopTasks: stop,
		toResume:  make(chan sandbox.Key),
		done:      make(chan struct{}),
		slots:     map[sandbox.Key]*slot{},
		polls:     polls{bySandbox: map[string]map[string]*polled{}},
	}
	h.memory = newMemoryGuard(h)
	h.tasks.Go(func() { sandbox.Every(ctx, clockTick, h.checkClocks) })
	h.tasks.Go(func() { sandbox.Every(ctx, clockTick/4, h.drainer()) })
	h.tasks.Go(func() { sandbox.Every(ctx, time.Second, h.loadReporter()) })
	h.tasks.Go(func() { sandbox.Every(ctx, recordEvery, h.flushRecordings) })
	h.tasks.Go(func() { sandbox.Every(ctx, 500*time.Millisecond, h.memory.relieve) })
	h.tasks.Go(func() { h.memory.stopRunaways(ctx) })
	h.tasks.Go(func() { sandbox.Every(ctx, time.Second, h.tickMeters) })
	return h
}

// inParallel works on enough items at once for their commits to share disk syncs.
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

// awaitUpTo starts a background task's work, and waits for it up to a limit. After that the work goes on alone, so
// that one slow sandbox does not delay the task for the others.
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

// whileQuorum waits for do, which itself waits for the cluster. If the node loses its quorum first, do goes on
// alone, and the result is the error from onLoss.
func (h *Host) whileQuorum(onLoss func(quorum context.Context) error, do func() error) error {
	quorum := h.Registry.Members.QuorumContext()
	done := make(chan error, 1)
	go func() { done <- do() }()
	select {
	case err := <-done:
		return err
	case <-quorum.Done():
		return onLoss(quorum)
	}
}

// outcomeUnknown is the error for a change that the cluster may yet record.
func outcomeUnknown(context.Context) error {
	return sandbox.OutcomeUnknown.Errorf(
		"the node lost touch with the cluster during the request, which may or may not have had its effect; " +
			"check before repeating it")
}

// Describe returns a sandbox as clients see it, and wakes nothing. If the sandbox is another node's, its state is
// taken from the record.
func (h *Host) Describe(record *placement.Record) *sandbox.Sandbox {
	owner := h.Registry.Members.Node(record.Owner)
	view := &sandbox.Sandbox{
		ID:            record.ID,
		Name:          record.Name,
		State:         sandbox.Sleeping,
		Node:          owner.Name,
		Region:        owner.Region,
		Epoch:         record.Epoch,
		Generation:    record.Generation,
		Driver:        record.Driver,
		Copies:        h.Registry.Stores.Copies(record),
		Spec:          record.Spec,
		CreatedAt:     record.CreatedAt,
		NetworkPinned: record.NetworkPinned,
	}
	if record.Owned() && record.Owner == h.Registry.Members.Self().ID {
		view.State, view.AwakeReason = h.State(record.Key)
		if s := h.ifAwake(record.Key); s != nil {
			view.Notice = s.Machine.Notice()
		}
	} else if record.Awake {
		view.State = sandbox.Running
		view.AwakeReason = "idle"
	}
	return view
}

// State returns the state of a sandbox that this node owns, and the reason why it is awake.
func (h *Host) State(key sandbox.Key) (sandbox.State, string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch slot := h.slots[key]; {
	case slot == nil:
	case slot.phase == failed:
		return sandbox.Failed, ""
	case slot.phase == starting:
		return sandbox.Starting, "request"
	case slot.awake != nil:
		return sandbox.Running, slot.awake.reason()
	}
	return sandbox.Sleeping, ""
}

// AwakeCount counts the sandboxes that are neither asleep nor failed.
func (h *Host) AwakeCount() (count int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, slot := range h.slots {
		if slot.phase != failed {
			count++
		}
	}
	return count
}

// EgressClient returns a client of the egress gate whose verdicts are audited. The client ends with ctx.
func (h *Host) EgressClient(ctx context.Context, subject egress.Subject) *egress.Client {
	subject.Record = func(e egress.Event) {
		event := audit.Event{Action: e.Action, Target: e.Target, Rule: e.By, Secrets: e.Secrets}
		h.Ledger.RecordCode(subject.Key, subject.ID, event, e.Err)
	}
	return h.Gate.Client(ctx, subject)
}

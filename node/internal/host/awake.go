package host

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbar-edge/sandbar/internal/egress"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/host/fileview"
	"github.com/sandbar-edge/sandbar/placement"
	"github.com/sandbar-edge/sandbar/storage"
	"github.com/sandbar-edge/sandbar/vms"
)

// An Awake is a sandbox from one wake until the next sleep. Its exported fields are the parts that handlers use.
type Awake struct {
	Host       *Host
	Runs       *Runs
	Terminals  *Terminals
	Durability Durability
	// Machine is the sandbox's VM, which starts when it is first needed.
	Machine *vms.Machine
	// Egress is the way from both tiers to the network.
	Egress *egress.Client

	owned *placement.Owned
	// tree holds the files. Requests reach the tree through files, since the VM may be using it too.
	tree  *storage.Workspace
	files *fileview.Files
	// committedBytes is the size of the workspace, as the namespace's total counts it.
	committedBytes atomic.Int64

	// ctx ends when the sandbox stops, or when this node loses it.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// stopWatchingOwnership cancels the stop that a loss of ownership would start.
	stopWatchingOwnership func() bool
	// handedOver says that the sandbox has stopped in order to go to another node.
	handedOver atomic.Bool
	// passedSleepAt is the sleepAt that had already passed at the wake, if any. It does not cause another sleep.
	passedSleepAt sandbox.Moment

	vmResumed    sync.Once
	lock         chan struct{} // This has a token while a caller holds the sandbox's lock.
	meter        meter
	guestChanges ChangedPaths

	// The host's mutex guards the rest.
	requests int
	lastUsed time.Time
	quiet    chan struct{} // If set, this is closed when no request is left.
	// drain is the number of the latest drain that the sandbox has seen.
	drain               uint64
	requestsBeforeDrain int
}

// wake records in the cluster that a sandbox is awake, and opens its files. It starts neither an isolate nor a VM.
func (h *Host) wake(key sandbox.Key) (*Awake, error) {
	owned, err := h.Registry.Ownership.Wake(key)
	if err != nil {
		return nil, err
	}
	record := owned.Record()
	s, err := h.open(owned)
	if err != nil {
		defer owned.Release()
		return nil, errors.Join(err, owned.Sleep(false, record.IdleSince))
	}
	s.stopWatchingOwnership = context.AfterFunc(owned.Context(), func() { h.abort(s, "the node lost the sandbox") })
	return s, nil
}

func (h *Host) open(owned *placement.Owned) (*Awake, error) {
	record := owned.Record()
	template := h.Registry.Templates.ForSpec(record.Namespace, record.Spec) // A built-in template gives nil.
	if template == nil && record.Spec.TemplateVersion != 0 {
		return nil, sandbox.StaleOwner.Errorf("the node has yet to hear of the sandbox's template; try again")
	}
	now := time.Now()
	s := &Awake{Host: h, owned: owned, lock: make(chan struct{}, 1), lastUsed: now}
	s.ctx, s.cancel = context.WithCancelCause(owned.Context())
	s.Runs = newRuns(s)
	s.Durability = Durability{s}
	s.meter.sampled = now
	s.meter.reported = now
	if record.Spec.SleepAt.Passed(now) {
		s.passedSleepAt = record.Spec.SleepAt
	}
	s.Egress = h.EgressClient(s.ctx, egress.Subject{
		Key:     record.Key,
		ID:      record.ID,
		Family:  authorityOf(template, record.Store),
		Check:   owned.Check,
		Network: func() *sandbox.Network { return s.Record().Spec.Network },
	})
	s.Machine = s.newMachine(template)
	s.Terminals = newTerminals(s)
	if err := s.openFiles(template); err != nil {
		return nil, err
	}
	s.Terminals.set = h.holdTerminalSet(record)
	return s, nil
}

// authorityOf names the certificate authority that the gate uses for a sandbox. Sandboxes from a hot snapshot share
// their template's authority, since their processes have already read its certificate.
func authorityOf(t *sandbox.StoredTemplate, otherwise string) string {
	if t != nil && t.Start != nil {
		return t.ID
	}
	return otherwise
}

// close cancels the runs, commits the files, drops the variables and records the sleep.
func (s *Awake) close(order stopOrder) error {
	h := s.Host
	s.stopWatchingOwnership()
	s.handedOver.Store(order.handover)
	s.cancel(order.cause())
	s.sampleMemory()
	s.Machine.Close(order.cause())
	s.reportUsage(0)
	s.auditGuestChanges()

	s.Runs.inProgress.Lock()
	defer s.Runs.inProgress.Unlock()
	variables := s.Runs.variables.Swap(nil)
	if variables != nil {
		variables.close()
	}
	defer s.Terminals.set.release()
	s.Terminals.close(order)
	err := s.tree.Close()
	if s.owned.Context().Err() != nil {
		h.watchers.end(s.Record().ID, errHandedOver)
		return errHandedOver
	}
	if order.deletes {
		return nil
	}

	h.mu.Lock()
	lastUsed := s.lastUsed
	h.mu.Unlock()
	err = errors.Join(err, s.owned.Sleep(variables != nil, lastUsed))
	if record := s.Record(); !record.Owned() {
		h.watchers.end(record.ID, errHandedOver)
	}
	return err
}

// reason says why the sandbox is awake. The caller holds the host's mutex.
func (s *Awake) reason() string {
	switch {
	case s.Runs.runCount.Load() > 0:
		return "run"
	case s.Runs.commandCount.Load() > 0:
		return "exec"
	case s.requests > 0:
		return "request"
	case s.Machine.KeepAwake():
		return "keepAwake"
	}
	return "idle"
}

func (s *Awake) is(other *Awake) bool { return s == other }

// Record returns the sandbox's record as it is now.
func (s *Awake) Record() *placement.Record { return s.owned.Record() }

// Describe returns the sandbox as clients see it, with its replicas up to date.
func (s *Awake) Describe(ctx context.Context) *sandbox.Sandbox {
	return s.Host.Describe(s.owned.Described(ctx))
}

// Context ends when the sandbox stops, or when this node loses it.
func (s *Awake) Context() context.Context { return s.ctx }

// UntilStop returns a context that ends with ctx, or when the sandbox stops.
func (s *Awake) UntilStop(ctx context.Context) (_ context.Context, release func()) {
	return sandbox.Within(ctx, s.ctx)
}

// CheckOwner returns once it is certain that no other node has the sandbox, or fails with sandbox.StaleOwner.
func (s *Awake) CheckOwner(ctx context.Context) error { return s.owned.Check(ctx) }

// WhileOwner wraps a function that sends something to a caller, so that a stale owner reveals nothing.
func WhileOwner[T any](ctx context.Context, s *Awake, send func(T) error) func(T) error {
	return func(value T) error {
		if err := s.CheckOwner(ctx); err != nil {
			return err
		}
		return send(value)
	}
}

// Lock waits until no other caller holds the sandbox's lock, and takes it. The lock only keeps other Lock calls out.
func (s *Awake) Lock(ctx context.Context) (unlock func(), _ error) {
	select {
	case s.lock <- struct{}{}:
		return func() { <-s.lock }, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// warnUnsaved logs a failure to save something that the sandbox can do without.
func (s *Awake) warnUnsaved(what string, err error) {
	if err != nil && s.owned.Context().Err() == nil && !errors.Is(err, sandbox.Interrupted) {
		s.Host.Log.Warn("a sandbox's "+what+" could not be saved", "id", s.Record().ID, "error", err)
	}
}

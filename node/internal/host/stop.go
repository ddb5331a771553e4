package host

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement"
)

// A stopOrder says how to stop a sandbox.
type stopOrder struct {
	why string
	// grace is how long requests in progress have before they are cancelled.
	grace time.Duration
	// only, if set, must return true for the stop to go ahead. Its argument is nil if the sandbox is asleep.
	only func(*Awake) bool
	// then, if set, is called after the stop, before anything can wake the sandbox again.
	then func(*placement.Owned) error

	// handover says that runs which never started should go to the next owner.
	handover bool
	// resumeElsewhere says that the next owner should wake the sandbox, if a process keeps it awake.
	resumeElsewhere bool
	// must says that the sandbox stops even if its VM's memory cannot be saved.
	must bool
	// discardVM says that nothing of the VM is saved.
	discardVM bool
	// hurried says that there is no time to save the history of the activity session.
	hurried bool
	// deletes says that then deletes the sandbox, so a failure to save its files does not matter.
	deletes bool
}

func (order stopOrder) cause() error { return sandbox.Interrupted.Errorf("%s", order.why) }

// errNotDue is the result of a stop whose "only" has refused.
var errNotDue = errors.New("the reason to stop has passed")

// stop puts a sandbox to sleep, from any phase. It waits for as long as there is no quorum.
func (h *Host) stop(ctx context.Context, key sandbox.Key, order stopOrder) error {
	slot, _, err := h.lockAndApply(ctx, key, halt, func(s *slot) error {
		if order.only != nil && (s.phase == starting || s.phase == stopping || !order.only(s.awake)) {
			return errNotDue
		}
		return nil
	})
	if err != nil {
		return err
	}
	s := slot.awake
	if s == nil {
		h.mu.Unlock()
		return h.stopAsleep(ctx, slot, order)
	}
	quiet := make(chan struct{})
	if s.requests > 0 {
		s.quiet = quiet
	} else {
		close(quiet)
	}
	h.mu.Unlock()
	select {
	case <-quiet:
	case <-time.After(order.grace):
	case <-s.owned.Context().Done():
	}
	return h.stopAwake(slot, s, order)
}

// stopAsleep has nothing to stop, but calls the order's "then" while nothing can wake the sandbox.
func (h *Host) stopAsleep(ctx context.Context, slot *slot, order stopOrder) error {
	defer h.finishStop(slot, nil)
	if order.then == nil {
		return nil
	}
	owned, err := h.Registry.Ownership.Own(ctx, slot.key)
	if err != nil {
		return err
	}
	return order.then(owned)
}

func (h *Host) stopAwake(slot *slot, s *Awake, order stopOrder) error {
	busy := s.Machine.KeepAwake()
	var unsaved error
	if !order.deletes && !order.discardVM {
		if s.Machine.Running() {
			resume := s.Runs.interrupts.pause(order.cause())
			defer resume()
		}
		unsaved = s.Machine.Sleep(order.cause(), order.must)
		if unsaved != nil && s.Machine.Running() {
			h.cancelStop(slot, s)
			return unsaved
		}
	}
	unsaved = errors.Join(s.close(order), unsaved)
	if order.deletes {
		unsaved = nil
	}
	var refused error
	if order.then != nil && unsaved == nil {
		refused = order.then(s.owned)
	}
	s.owned.Release()
	h.finishStop(slot, unsaved)
	if busy && order.resumeElsewhere {
		h.offerToResume(slot.key)
	}
	return cmp.Or(refused, unsaved)
}

// cancelStop leaves a sandbox running, because its VM could not be saved.
func (h *Host) cancelStop(slot *slot, s *Awake) {
	h.mu.Lock()
	defer h.mu.Unlock()
	s.quiet = nil
	s.lastUsed = time.Now()
	h.apply(slot, cancelled)
}

func (h *Host) finishStop(slot *slot, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	slot.awake = nil
	h.finishTransition(slot, err)
}

// abort stops a sandbox that cannot go on. If the sandbox is still starting, abort waits for that first.
func (h *Host) abort(s *Awake, why string) {
	key := s.Record().Key
	var started <-chan struct{}
	h.mu.Lock()
	if slot := h.slots[key]; slot != nil && slot.phase == starting {
		started = slot.changed
	}
	h.mu.Unlock()
	if started != nil {
		<-started
	}
	h.stop(context.Background(), key, stopOrder{why: why, handover: true, discardVM: true, only: s.is})
}

// These are the actions that the audit log names when the host acts of its own accord.
const (
	actionSleep   = "sandbox.sleep"
	actionRestart = "sandbox.restart"
	actionDelete  = "sandbox.delete"
)

// stopAutomatically stops a sandbox of the host's own accord, if that is still due.
func (h *Host) stopAutomatically(record *placement.Record, order stopOrder) {
	action := actionSleep
	if order.deletes {
		action = actionDelete
	}
	h.reportAutomatic(record, action, order.why, h.stop(context.Background(), record.Key, order))
}

// reportAutomatic audits an action that has succeeded, and logs an unexpected failure.
func (h *Host) reportAutomatic(record *placement.Record, action, why string, err error) {
	expected := errors.Is(err, errNotDue) || errors.Is(err, sandbox.Interrupted) || errors.Is(err, sandbox.StaleOwner)
	if err == nil {
		h.Ledger.RecordAutomatic(record, action, why)
	} else if !expected && h.Registry.Context().Err() == nil {
		h.Log.Error("a clock's action failed", "id", record.ID, "action", action, "error", err)
	}
}

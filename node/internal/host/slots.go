package host

import (
	"context"
	"errors"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// This file applies the lifecycle's table to the host's sandboxes, and lets requests enter them.

// A slot is a sandbox's place in the lifecycle. The host's mutex guards it.
type slot struct {
	key     sandbox.Key
	phase   phase
	changed chan struct{} // This is closed when the phase changes.
	awake   *Awake        // This is set while the sandbox runs or stops.
	// settled is when the last start or stop ended.
	settled time.Time
}

// apply moves a slot along the lifecycle's table. The caller holds h.mu.
func (h *Host) apply(s *slot, e event) action {
	next := transitions[s.phase][e]
	if next.to != s.phase {
		close(s.changed)
		s.phase = next.to
		s.changed = make(chan struct{})
	}
	h.slots[s.key] = s
	if s.phase == asleep {
		delete(h.slots, s.key)
	}
	return next.do
}

// lockAndApply applies an event, and waits and tries again for as long as the table says to wait. Before each try,
// allow may refuse. On success it returns with h.mu held.
func (h *Host) lockAndApply(
	ctx context.Context, key sandbox.Key, e event, allow func(*slot) error,
) (*slot, action, error) {
	for {
		h.mu.Lock()
		s := h.slots[key]
		if s == nil {
			s = &slot{key: key, changed: make(chan struct{})}
		}
		if err := allow(s); err != nil {
			h.mu.Unlock()
			return nil, nothing, err
		}
		if do := h.apply(s, e); do != wait {
			return s, do, nil
		}
		changed := s.changed
		h.mu.Unlock()

		// A request gives up when the quorum is lost. The host's own work, whose context never ends, waits on.
		quorum := context.Background()
		if ctx.Done() != nil {
			quorum = h.Registry.Members.QuorumContext()
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, nothing, context.Cause(ctx)
		case <-quorum.Done():
			return nil, nothing, context.Cause(quorum)
		}
	}
}

// finishTransition ends a start or a stop. A sandbox that has turned out to be another node's has not failed.
// The caller holds h.mu.
func (h *Host) finishTransition(s *slot, err error) {
	s.settled = time.Now()
	if err == nil {
		h.apply(s, succeeded)
		return
	}
	h.apply(s, broke)
	if errors.Is(err, sandbox.StaleOwner) {
		delete(h.slots, s.key)
	}
}

// WhileAwake wakes a sandbox if need be, and calls use. The sandbox counts as busy until use returns.
// If use fails with ErrNoLinux, the sandbox moves to a node that can start its VM, and the error sends the request
// there.
func (h *Host) WhileAwake(ctx context.Context, key sandbox.Key, use func(*Awake) error) error {
	err := h.useAwake(ctx, key, use)
	if errors.Is(err, ErrNoLinux) {
		return h.moveToLinuxNode(ctx, key)
	}
	return err
}

func (h *Host) useAwake(ctx context.Context, key sandbox.Key, use func(*Awake) error) error {
	if err := h.moveIfShortOfMemory(ctx, key); err != nil {
		return err
	}
	s, drain, err := h.enter(ctx, key)
	if err != nil {
		return err
	}
	defer h.leave(s, drain)
	if err := s.owned.Check(ctx); err != nil {
		return err
	}
	return use(s)
}

// enter wakes a sandbox if need be, and counts a request as in progress. It also returns the number of the latest
// drain that the sandbox has seen, which leave needs.
func (h *Host) enter(ctx context.Context, key sandbox.Key) (_ *Awake, drain uint64, _ error) {
	for {
		slot, do, err := h.lockAndApply(ctx, key, use, func(*slot) error {
			if h.closed {
				return errHandedOver
			}
			return nil
		})
		if err != nil {
			return nil, 0, err
		}
		if do == proceed {
			defer h.mu.Unlock()
			slot.awake.requests++
			return slot.awake, slot.awake.drain, nil
		}
		h.mu.Unlock()

		// The start goes on without its caller, until it is known whether the cluster has recorded it.
		err = h.whileQuorum(context.Cause, func() error {
			s, err := h.wake(key)
			h.mu.Lock()
			defer h.mu.Unlock()
			slot.awake = s
			h.finishTransition(slot, err)
			return err
		})
		if err != nil {
			return nil, 0, err
		}
	}
}

func (h *Host) leave(s *Awake, drain uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	s.lastUsed = time.Now()
	if drain < s.drain {
		s.requestsBeforeDrain--
	}
	s.requests--
	if s.requests == 0 && s.quiet != nil {
		close(s.quiet)
		s.quiet = nil
	}
}

// ifAwake returns nil unless the sandbox runs or stops.
func (h *Host) ifAwake(key sandbox.Key) *Awake {
	h.mu.Lock()
	defer h.mu.Unlock()
	if slot := h.slots[key]; slot != nil {
		return slot.awake
	}
	return nil
}

// markUsed restarts the idle clocks of a sandbox that is running, and reports whether it is running.
func (h *Host) markUsed(key sandbox.Key) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	slot := h.slots[key]
	if slot == nil || slot.phase != running {
		return false
	}
	slot.awake.lastUsed = time.Now()
	return true
}

// An observed sandbox is a running one, with a copy of the fields that the host's mutex guards.
type observed struct {
	*Awake
	idle               bool
	lastUsed, firstRun time.Time
}

// failedFor is how long a sandbox that nobody tries again is shown as failed.
const failedFor = 10 * time.Minute

// observeRunning returns the sandboxes that are running. It also forgets old failures.
func (h *Host) observeRunning() []observed {
	h.mu.Lock()
	defer h.mu.Unlock()
	all := make([]observed, 0, len(h.slots))
	for _, slot := range h.slots {
		if slot.phase == failed && time.Since(slot.settled) > failedFor {
			delete(h.slots, slot.key)
		}
		if slot.phase != running {
			continue
		}
		s := slot.awake
		busy := s.requests > 0
		if s.Machine.KeepAwake() {
			busy = true
			s.lastUsed = time.Now()
		}
		all = append(all, observed{s, !busy, s.lastUsed, s.Runs.lifetime.firstRun})
	}
	return all
}

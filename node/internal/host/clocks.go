package host

import (
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// This file enforces the clocks in a spec (sleepAfter, sleepAt, deleteAfter, deleteAt and maxLifetime) while the
// sandbox is awake.

// clockTick is how often the clocks are checked, and so how late one may act.
const clockTick = 500 * time.Millisecond

// passed reports whether a duration is set, and has passed since a time.
func passed(clock sandbox.Duration, since time.Time) bool {
	d, set := clock.Value()
	return set && time.Since(since) >= d
}

// idleFor reports whether a sandbox is awake and has been idle for a duration. The caller holds the host's mutex.
func idleFor(s *Awake, clock sandbox.Duration) bool {
	return s != nil && s.requests == 0 && !s.Machine.KeepAwake() && passed(clock, s.lastUsed)
}

// reachedSleepAt reports whether a sandbox is awake, and its sleepAt has come since it woke.
func reachedSleepAt(s *Awake, now time.Time) bool {
	return s != nil && s.Record().Spec.SleepAt.Passed(now) && s.Record().Spec.SleepAt != s.passedSleepAt
}

func (h *Host) checkClocks() {
	if !h.Registry.Lease.Valid() {
		return // Nobody can use a sandbox now, so its idleness means nothing.
	}
	var due []func()
	now := time.Now()
	for _, s := range h.observeRunning() {
		if act := h.dueAction(s, now); act != nil {
			due = append(due, act)
		}
	}
	h.awaitUpTo(clockTick, due)
}

// dueAction returns what a sandbox's clocks ask for, or nil. A stop checks its reason again when its turn comes.
func (h *Host) dueAction(s observed, now time.Time) func() {
	record := s.Record()
	spec := record.Spec
	variables := s.Runs.variables.Load()
	stopIf := func(order stopOrder, stillDue func(*Awake) bool) func() {
		order.only = stillDue
		return func() { h.stopAutomatically(record, order) }
	}
	switch {
	case spec.DeleteAt.Passed(now):
		return stopIf(h.deletion("deleteAt"), func(s *Awake) bool {
			return s != nil && s.Record().Spec.DeleteAt.Passed(now)
		})
	case reachedSleepAt(s.Awake, now):
		return stopIf(stopOrder{why: "sleepAt", must: true}, func(s *Awake) bool { return reachedSleepAt(s, now) })
	case s.idle && passed(spec.DeleteAfter, s.lastUsed):
		return stopIf(h.deletion("deleteAfter"), func(s *Awake) bool { return idleFor(s, spec.DeleteAfter) })
	case s.idle && passed(spec.SleepAfter, s.lastUsed):
		return stopIf(stopOrder{why: "sleepAfter"}, func(s *Awake) bool { return idleFor(s, spec.SleepAfter) })
	case !s.firstRun.IsZero() && passed(spec.MaxLifetime, s.firstRun):
		return func() {
			err := s.restart("the sandbox reached its maxLifetime", false)
			h.reportAutomatic(record, actionRestart, "maxLifetime", err)
		}
	case s.idle && variables != nil && variables.stale():
		// The generation then shows the loss of the variables before the next run.
		return func() { h.reportAutomatic(record, actionRestart, "its worker ended", s.Runs.dropStaleVariables()) }
	}
	return nil
}

package host

import (
	"context"
	"errors"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/placement"
)

// clockTick is how late a clock may strike.
const clockTick = 500 * time.Millisecond

// failedFor is how long a sandbox that nobody tries again is shown as failed.
const failedFor = 10 * time.Minute

func passed(clock sandbox.Duration, since time.Time) bool {
	d, set := clock.Value()
	return set && time.Since(since) >= d
}

// idleFor needs the host's mutex.
func (s *session) idleFor(clock sandbox.Duration) bool {
	return s != nil && s.requests == 0 && !s.machine.KeepAwake() && passed(clock, s.lastUsed)
}

// overdue reports whether its sleepAt has come since it woke.
func (s *session) overdue(now time.Time) bool {
	return s != nil && s.record().Spec.SleepAt.Passed(now) && s.record().Spec.SleepAt != s.outslept
}

// expiry names the clock by which a sandbox is deleted.
func expiry(spec sandbox.Spec) string {
	if spec.DeleteAt.Passed(time.Now()) {
		return "deleteAt"
	}
	return "deleteAfter"
}

// touch counts a request that does not wake a sandbox as activity.
func (h *Host) touch(owned *placement.Owned) error {
	record := owned.Record()
	if _, expires := record.Spec.DeleteAfter.Value(); !h.touchAwake(record.Key) && expires {
		return h.patiently(context.Cause, func() error { return owned.Patch(sandbox.Patch{}) })
	}
	return nil
}

// touchAwake does so if the sandbox is awake. If it is not, any change to its
// record does.
func (h *Host) touchAwake(key sandbox.Key) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	b := h.boxes[key]
	if b == nil || b.phase != running {
		return false
	}
	b.session.lastUsed = time.Now()
	return true
}

// An awake sandbox is a session as it was at one moment.
type awake struct {
	*session
	idle           bool
	lastUsed, born time.Time
}

func (h *Host) awake() []awake {
	h.mu.Lock()
	defer h.mu.Unlock()
	all := make([]awake, 0, len(h.boxes))
	for _, b := range h.boxes {
		if s := b.session; b.phase == running {
			busy := s.requests > 0
			if s.machine.KeepAwake() {
				busy = true
				s.lastUsed = time.Now()
			}
			all = append(all, awake{s, !busy, s.lastUsed, s.life.born})
		} else if b.phase == failed && time.Since(b.settled) > failedFor {
			delete(h.boxes, b.key)
		}
	}
	return all
}

// haltBy stops a sandbox of the host's own accord, if that is still due.
func (h *Host) haltBy(record *placement.Record, action op.Kind, how halt) {
	h.report(record, action, how.why, h.halt(context.Background(), record.Key, how))
}

func (h *Host) report(record *placement.Record, action op.Kind, why string, err error) {
	if err == nil {
		h.Automatic(record, string(action), why)
	} else if !errors.Is(err, errNotDue) && !errors.Is(err, sandbox.Interrupted) &&
		!errors.Is(err, sandbox.StaleOwner) && h.Registry.Context().Err() == nil {
		h.Log.Error("a clock's action failed", "id", record.ID, "action", action, "error", err)
	}
}

// tickAwake strikes the clocks of the sandboxes that are awake.
func (h *Host) tickAwake() {
	if !h.Registry.Valid() {
		return // nobody can use a sandbox now, so that is not idleness to act on
	}
	var due []func()
	now := time.Now()
	for _, a := range h.awake() {
		record := a.record()
		spec := record.Spec
		v := a.variables.Load()
		switch {
		case spec.DeleteAt.Passed(now):
			due = append(due, func() {
				how := h.deletion("deleteAt")
				how.only = func(s *session) bool { return s != nil && s.record().Spec.DeleteAt.Passed(now) }
				h.haltBy(record, op.Delete, how)
			})
		case a.overdue(now):
			due = append(due, func() {
				h.haltBy(record, op.Sleep, halt{why: "sleepAt", must: true, only: func(s *session) bool {
					return s.overdue(now)
				}})
			})
		case a.idle && passed(spec.DeleteAfter, a.lastUsed):
			due = append(due, func() {
				how := h.deletion("deleteAfter")
				how.only = func(s *session) bool { return s.idleFor(spec.DeleteAfter) }
				h.haltBy(record, op.Delete, how)
			})
		case a.idle && passed(spec.SleepAfter, a.lastUsed):
			due = append(due, func() {
				h.haltBy(record, op.Sleep, halt{why: "sleepAfter", only: func(s *session) bool {
					return s.idleFor(spec.SleepAfter)
				}})
			})
		case !a.born.IsZero() && passed(spec.MaxLifetime, a.born):
			due = append(due, func() {
				h.report(record, op.Restart, "maxLifetime", a.reboot("the sandbox reached its maxLifetime", false))
			})
		case a.idle && v != nil && v.stale(): // so that its generation says so before the next run
			due = append(due, func() { h.report(record, op.Restart, "its worker ended", a.dropStale()) })
		}
	}
	h.awaitUpTo(clockTick, due)
}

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

func every(ctx context.Context, period time.Duration, do func()) {
	tick := time.NewTicker(period)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
			do()
		}
	}
}

func passed(clock sandbox.Duration, since time.Time) bool {
	d, set := clock.Value()
	return set && time.Since(since) >= d
}

// idleFor needs the host's mutex.
func (s *session) idleFor(clock sandbox.Duration) bool {
	return s != nil && s.requests == 0 && passed(clock, s.lastUsed)
}

// touch counts a request that does not wake a sandbox as activity.
func (h *Host) touch(record *placement.Record) (err error) {
	if _, expires := record.Spec.DeleteAfter.Value(); !h.touchAwake(record.Key) && expires {
		_, err = h.Registry.Patch(record.Fence(), sandbox.Patch{})
	}
	return err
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
			all = append(all, awake{s, s.requests == 0, s.lastUsed, s.life.born})
		}
	}
	return all
}

// haltBy stops a sandbox of the host's own accord, if that is still due.
func (h *Host) haltBy(record *placement.Record, how halt) {
	action := op.Sleep
	if how.delete {
		action = op.Delete
	}
	h.report(record, action, how.why, h.halt(context.Background(), record.Key, how))
}

func (h *Host) report(record *placement.Record, action op.Kind, why string, err error) {
	if err == nil {
		h.Automatic(record, string(action), why)
	} else if !errors.Is(err, errNotDue) && !errors.Is(err, sandbox.Interrupted) {
		h.Log.Error("a clock's action failed", "id", record.ID, "action", action, "error", err)
	}
}

// tickAwake strikes the clocks of the sandboxes that are awake.
func (h *Host) tickAwake() {
	var due []func()
	for _, a := range h.awake() {
		record := a.record()
		spec, v := record.Spec, a.variables.Load()
		switch {
		case a.idle && passed(spec.DeleteAfter, a.lastUsed):
			due = append(due, func() {
				h.haltBy(record, halt{why: "deleteAfter", delete: true, only: func(s *session) bool { return s.idleFor(spec.DeleteAfter) }})
			})
		case a.idle && passed(spec.SleepAfter, a.lastUsed):
			due = append(due, func() {
				h.haltBy(record, halt{why: "sleepAfter", only: func(s *session) bool { return s.idleFor(spec.SleepAfter) }})
			})
		case !a.born.IsZero() && passed(spec.MaxLifetime, a.born):
			due = append(due, func() {
				h.report(record, op.Restart, "maxLifetime", a.restart("the sandbox reached its maxLifetime", nil))
			})
		case a.idle && v != nil && v.stale(): // so that its generation says so before the next run
			due = append(due, func() { h.report(record, op.Restart, "its worker ended", a.dropStale()) })
		}
	}
	inParallel(due, func(do func()) { do() })
}

// expirySweeper returns a function that looks at the next page of records for
// sleeping sandboxes that are past deleteAfter. A million take 100 calls.
func (h *Host) expirySweeper() func() {
	const pageSize = 10_000
	var from sandbox.Key
	expired := func(r *placement.Record) bool { return r != nil && !r.Awake && passed(r.Spec.DeleteAfter, r.IdleSince) }
	return func() {
		page := h.Registry.Records(from, pageSize)
		if from = (sandbox.Key{}); len(page) == pageSize {
			from = page[pageSize-1].Key
		}
		var due []*placement.Record
		for _, record := range page {
			if expired(record) && record.Owner == h.Registry.Self().Name {
				due = append(due, record)
			}
		}
		inParallel(due, func(record *placement.Record) {
			h.haltBy(record, halt{why: "deleteAfter", delete: true, only: func(s *session) bool {
				return s == nil && expired(h.Registry.Record(record.Key))
			}})
		})
	}
}

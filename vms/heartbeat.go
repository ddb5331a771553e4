package vms

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A guest that keeps the node waiting for too many heartbeats is terminated. Otherwise it could keep its machine from
// sleeping or restarting. Heartbeats are counted instead of timed, so that a stall of the node itself does not count
// against the guest.
const (
	heartbeatInterval = 5 * time.Second
	answerHeartbeats  = 24
	// filesHeartbeats allow for work on a million files.
	filesHeartbeats = 120
)

// A pendingCall is a call that the guest has yet to answer.
type pendingCall struct {
	limit int32
	// missed counts the heartbeats since the guest last made progress. While nodeBusy is set, the guest is waiting for
	// the node, so no heartbeat is counted.
	missed   atomic.Int32
	nodeBusy atomic.Bool
}

func (g *guest) expectAnswer(limit int32) (_ *pendingCall, done func()) {
	w := &pendingCall{limit: limit}
	g.pendingCalls.Store(w, nil)
	return w, func() { g.pendingCalls.Delete(w) }
}

func (w *pendingCall) setNodeBusy(busy bool) {
	w.nodeBusy.Store(busy)
	w.missed.Store(0)
}

// excludingConsumer wraps a transfer so that the time its consumer takes does not count against the guest.
func (w *pendingCall) excludingConsumer(diff sandbox.Diff) sandbox.Diff {
	return func(take func(sandbox.DiffPart) error) error {
		return diff(func(p sandbox.DiffPart) error {
			w.setNodeBusy(true)
			defer w.setNodeBusy(false)
			return take(p)
		})
	}
}

// countHeartbeat counts one heartbeat against each pending call, and terminates the guest if a call reaches its limit.
func (g *guest) countHeartbeat() {
	for key := range g.pendingCalls.Range {
		if w := key.(*pendingCall); !w.nodeBusy.Load() && !g.paused.Load() && w.missed.Add(1) >= w.limit {
			g.terminate(stoppedError("it did not answer for " + (time.Duration(w.limit) * heartbeatInterval).String()))
		}
	}
}

// A guest that is being restored counts as hung once this many checks have found all its threads blocked, which takes
// at least five seconds. A guest on a busy host is runnable and not blocked, so it gets longer.
const (
	stuckCheckInterval = 250 * time.Millisecond
	stuckChecks        = 20
)

// unlessStuck calls step, and terminates the guest if the guest hangs meanwhile.
func (g *guest) unlessStuck(step func() error) error {
	ctx, done := context.WithCancel(g.ctx)
	defer done()
	go func() {
		for waiting := 0; sandbox.Pause(ctx, stuckCheckInterval); {
			if g.volume.calls.Load() == 0 && !g.paused.Load() && g.Waiting() {
				waiting++
			}
			if waiting == stuckChecks {
				g.terminate(stoppedError("it hung as it woke"))
			}
		}
	}()
	return step()
}

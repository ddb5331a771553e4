package vms

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A guest is greeted every pulse, and ended once it has kept the node waiting for too many: it
// could otherwise keep its machine from sleeping or restarting. They are counted, not timed, so
// that a stall of the node is not held against it.
const (
	heartbeatInterval = 5 * time.Second
	answerHeartbeats  = 24
	// filesHeartbeats allow for work on a million files.
	filesHeartbeats = 120
)

// A pendingCall is the node's, for something that a guest owes it.
type pendingCall struct {
	limit int32
	// missed counts the pulses since the guest's last step. Excused says that the next is the node's.
	missed   atomic.Int32
	nodeBusy atomic.Bool
}

func (g *guest) expectAnswer(limit int32) (_ *pendingCall, done func()) {
	w := &pendingCall{limit: limit}
	g.pendingCalls.Store(w, nil)
	return w, func() { g.pendingCalls.Delete(w) }
}

func (w *pendingCall) setNodeBusy(excused bool) {
	w.nodeBusy.Store(excused)
	w.missed.Store(0)
}

// excludingConsumer excuses the guest while each of its pieces is taken.
func (w *pendingCall) excludingConsumer(pieces sandbox.Pieces) sandbox.Pieces {
	return func(take func(sandbox.Piece) error) error {
		return pieces(func(p sandbox.Piece) error {
			w.setNodeBusy(true)
			defer w.setNodeBusy(false)
			return take(p)
		})
	}
}

// countHeartbeat ends a guest that has missed too many.
func (g *guest) countHeartbeat() {
	for key := range g.pendingCalls.Range {
		if w := key.(*pendingCall); !w.nodeBusy.Load() && !g.paused.Load() && w.missed.Add(1) >= w.limit {
			g.terminate(stoppedError("it did not answer for " + (time.Duration(w.limit) * heartbeatInterval).String()))
		}
	}
}

// A guest that is being restored has hung once it has been found waiting so many times, which takes five
// seconds. One on a busy host is found to want a processor, and is given longer.
const (
	stuckCheckInterval = 250 * time.Millisecond
	stuckChecks        = 20
)

// unlessStuck calls step, and ends the guest if that hangs meanwhile.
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

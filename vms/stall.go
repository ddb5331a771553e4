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
	pulse        = 5 * time.Second
	answerPulses = 24
	// filesPulses allow for work on a million files.
	filesPulses = 120
)

// A wait is the node's, for something that a guest owes it.
type wait struct {
	limit int32
	// missed counts the pulses since the guest's last step. Excused says that the next is the node's.
	missed  atomic.Int32
	excused atomic.Bool
}

func (g *guest) await(limit int32) (_ *wait, done func()) {
	w := &wait{limit: limit}
	g.waits.Store(w, nil)
	return w, func() { g.waits.Delete(w) }
}

func (w *wait) excuse(excused bool) {
	w.excused.Store(excused)
	w.missed.Store(0)
}

// taking excuses the guest while each of its pieces is taken.
func (w *wait) taking(pieces sandbox.Pieces) sandbox.Pieces {
	return func(take func(sandbox.Piece) error) error {
		return pieces(func(p sandbox.Piece) error {
			w.excuse(true)
			defer w.excuse(false)
			return take(p)
		})
	}
}

// countPulse ends a guest that has missed too many.
func (g *guest) countPulse() {
	for key := range g.waits.Range {
		if w := key.(*wait); !w.excused.Load() && !g.paused.Load() && w.missed.Add(1) >= w.limit {
			g.end(stopped("it did not answer for " + (time.Duration(w.limit) * pulse).String()))
		}
	}
}

// A guest that is being restored has hung once it has been found waiting so many times, which takes five
// seconds. One on a busy host is found to want a processor, and is given longer.
const (
	stuckLook  = 250 * time.Millisecond
	stuckLooks = 20
)

// unlessStuck calls step, and ends the guest if that hangs meanwhile.
func (g *guest) unlessStuck(step func() error) error {
	ctx, done := context.WithCancel(g.ctx)
	defer done()
	go func() {
		for waiting := 0; sandbox.Pause(ctx, stuckLook); {
			if g.volume.calls.Load() == 0 && !g.paused.Load() && g.Waiting() {
				waiting++
			}
			if waiting == stuckLooks {
				g.end(stopped("it hung as it woke"))
			}
		}
	}()
	return step()
}

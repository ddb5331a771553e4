package worker

import (
	"errors"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates/internal/engine"
)

const (
	// checkEvery is how late a limit may be noticed.
	checkEvery = 10 * time.Millisecond
	// stopTimeout is how long V8 may ignore a request to stop. Together with the answer's way back, it fits in the
	// second that callers are promised.
	stopTimeout = 400 * time.Millisecond
)

// A watchdog enforces a run's limits while the run's thread is inside V8. It asks V8 to stop. If V8 does not, the
// watchdog abandons the thread and answers the node itself.
type watchdog struct {
	mu             sync.Mutex
	timer          *time.Timer
	inside         *engine.Isolate // the run's isolate or a helper, during a turn
	helperCPU      time.Duration
	ended, stopped moment
	gaveUp         bool // the thread has been abandoned
	leaked         bool // a goroutine that cannot be stopped
}

// A moment is when something was first noticed, by the clock and by an isolate's processor time.
type moment struct {
	at  time.Time
	cpu time.Duration
}

// since returns the wall time and the processor time since its first call. Both matter, because on a busy host a thread
// gets little of the time that passes.
func (m *moment) since(isolate *engine.Isolate) (waited, ran time.Duration) {
	if m.at.IsZero() {
		m.at = time.Now()
		m.cpu = isolate.CPU()
	}
	return time.Since(m.at), isolate.CPU() - m.cpu
}

func (r *run) watch(isolate *engine.Isolate) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.inside = isolate
	if r.timer == nil {
		r.timer = time.AfterFunc(checkEvery, r.check)
	} else {
		r.timer.Reset(checkEvery)
	}
}

// unwatch ends the watch on a turn, and reports whether the thread was abandoned meanwhile.
func (r *run) unwatch() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.timer.Stop()
	if r.inside != r.isolate {
		r.helperCPU += r.inside.CPU()
	}
	r.inside = nil
	return r.gaveUp
}

func (r *run) abandoned() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.gaveUp
}

func (r *run) usage() sandbox.Usage {
	milliseconds := func(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
	return sandbox.Usage{
		CPUMs:  milliseconds(r.helperCPU + r.isolate.CPU()),
		WallMs: milliseconds(time.Since(r.started)),
	}
}

// overCPU ends the run if it has exceeded its processor time, and reports whether it has.
func (r *run) overCPU() bool {
	limit := r.job.Run.CPUMs
	over := limit > 0 && r.usage().CPUMs > float64(limit)
	if over {
		r.stop(
			failure(
				sandbox.RunTimeout,
				"the code used more than its %d ms of CPU time; make it faster, or raise cpuMs",
				limit,
			),
		)
	}
	return over
}

func (r *run) check() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.inside == nil || r.gaveUp {
		return
	}
	r.timer.Reset(checkEvery)
	r.overCPU()
	if r.ctx.Err() == nil && !r.inside.Exhausted() {
		r.inside.Audit()
		return
	}
	if r.job.Run.Python() && !r.inside.Exhausted() {
		if waited, ran := r.ended.since(r.inside); ran < unwindTime && waited < 10*unwindTime {
			return
		}
	}
	r.inside.Stop()
	waited, ran := r.stopped.since(r.inside)
	if waited > stopTimeout && ran > stopTimeout/4 || waited > 10*stopTimeout {
		r.inside.Starve()
		r.giveUp()
	}
}

// Parked is called on the run's own thread when V8 has aborted. The thread then sleeps for ever.
func (r *run) Parked() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.inside == nil || r.gaveUp {
		return
	}
	// V8 aborts, without calling it a lack of memory, on an array or a table
	// that is larger than it can address.
	r.stop(&runEnd{r.outOfMemory().Error})
	r.giveUp()
}

// giveUp abandons the run's thread and answers the node. The caller holds r.mu.
func (r *run) giveUp() {
	r.gaveUp = true
	outcome := r.explain(errors.New("V8 did not stop"))
	outcome.Usage = r.usage()
	outcome.Lost = true
	outcome.GaveUp = true
	r.answer(outcome, nil)
}

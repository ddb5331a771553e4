package host

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates"
)

// Runs runs code and commands in an awake sandbox, and keeps the variables that its isolates have.
type Runs struct {
	s *Awake
	// turns has a queue for each context. Whoever has the turn of the main context may use the variables.
	turns      sandbox.Turns[string]
	interrupts interrupts
	variables  atomic.Pointer[variables]

	// Each run and command holds inProgress for reading, so that a stop can wait for them all.
	inProgress             sync.RWMutex
	runCount, commandCount atomic.Int32
	// isolateMicroseconds is the processor time of the runs in isolates.
	isolateMicroseconds atomic.Int64
	// lifetime is guarded by the host's mutex.
	lifetime *lifetime
}

func newRuns(s *Awake) *Runs {
	r := &Runs{s: s, lifetime: newLifetime(s.ctx)}
	close(r.lifetime.ready)
	return r
}

// A lifetime is the time between two restarts. A restart, a restore or maxLifetime ends it, with its runs and
// variables.
type lifetime struct {
	ctx   context.Context
	end   context.CancelCauseFunc
	ready chan struct{} // This is closed once the lifetime before has wholly ended.
	runs  sync.WaitGroup
	// firstRun is guarded by the host's mutex.
	firstRun time.Time
}

func newLifetime(awake context.Context) *lifetime {
	l := &lifetime{ready: make(chan struct{})}
	l.ctx, l.end = context.WithCancelCause(awake)
	return l
}

// joinLifetime counts a run into the present lifetime.
func (r *Runs) joinLifetime() *lifetime {
	r.s.Host.mu.Lock()
	defer r.s.Host.mu.Unlock()
	r.lifetime.runs.Add(1)
	if r.lifetime.firstRun.IsZero() {
		r.lifetime.firstRun = time.Now()
	}
	return r.lifetime
}

// endLifetime cancels the runs in progress, waits for them, drops the variables, and calls between. No new run starts
// until between has returned.
func (r *Runs) endLifetime(why string, between func() error) error {
	next := newLifetime(r.s.ctx)
	defer close(next.ready)
	r.s.Host.mu.Lock()
	ended := r.lifetime
	r.lifetime = next
	r.s.Host.mu.Unlock()
	ended.end(errors.New(why))
	<-ended.ready
	ended.runs.Wait()
	if err := r.dropStaleVariables(); err != nil {
		return err
	}
	return between()
}

// begin counts a run or a command as in progress until done is called, and waits for any restart to finish.
func (r *Runs) begin(ctx context.Context, count *atomic.Int32) (_ context.Context, _ *lifetime, done func()) {
	r.inProgress.RLock()
	count.Add(1)
	lifetime := r.joinLifetime()
	ctx, release := sandbox.Within(ctx, lifetime.ctx)
	select {
	case <-lifetime.ready:
	case <-ctx.Done():
	}
	return ctx, lifetime, func() {
		release()
		lifetime.runs.Done()
		count.Add(-1)
		r.inProgress.RUnlock()
	}
}

// withTurn calls do when it is first in a context's queue.
func (r *Runs) withTurn(ctx context.Context, contextName string, do func() error) error {
	done, _ := r.turns.Take(ctx, cmp.Or(contextName, sandbox.MainContext))
	defer done()
	r.interrupts.awaitResumed(ctx)
	if r.s.handedOver.Load() || r.s.owned.Context().Err() != nil {
		return errHandedOver
	}
	if ctx.Err() != nil {
		return sandbox.NeverStarted(ctx, "run")
	}
	return do()
}

// Admit refuses a run that needs a new isolate, if the node has no memory for that. Call it before Run.
func (r *Runs) Admit(run sandbox.Run) error {
	memory := r.s.Host.memory
	memory.expectRun()
	if r.variables.Load() != nil && !run.Fresh {
		return nil
	}
	return memory.admit(r.s.Record().Namespace, "isolate")
}

// run waits for the job's turn, runs it, and waits until its effects may be told.
func (r *Runs) run(ctx context.Context, job isolates.Job) (result sandbox.Result, err error) {
	ctx, lifetime, done := r.begin(ctx, &r.runCount)
	defer done()
	execute := func() (err error) {
		result, err = r.runInTier(ctx, lifetime, job)
		return err
	}
	if job.Run.Fresh && ctx.Err() == nil {
		err = execute()
	} else {
		err = r.withTurn(ctx, job.Run.Context, execute)
	}
	if err != nil {
		return result, err
	}
	return result, AsOutcomeUnknown(r.s.Durability.Confirm(false))
}

// DropContext interrupts a context's runs, and then drops its variables in the VM. A language limits that to one
// interpreter.
func (r *Runs) DropContext(ctx context.Context, name, language string) error {
	r.interrupts.interrupt(name)
	return r.withTurn(ctx, name, func() error { return r.s.Machine.DropContext(ctx, name, language) })
}

package host

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates"
	"github.com/sandbar-edge/sandbar/placement"
)

// A life is what a restart or maxLifetime ends: runs, and their variables.
type life struct {
	ctx   context.Context
	end   context.CancelCauseFunc
	ready chan struct{} // closed once the life before it is over
	runs  sync.WaitGroup
	born  time.Time // at its first run; guarded by the host's mutex
}

func newLife(session context.Context) *life {
	l := &life{ready: make(chan struct{})}
	l.ctx, l.end = context.WithCancelCause(session)
	return l
}

// join counts a run into the present life.
func (s *session) join() *life {
	s.h.mu.Lock()
	defer s.h.mu.Unlock()
	s.life.runs.Add(1)
	if s.life.born.IsZero() {
		s.life.born = time.Now()
	}
	return s.life
}

// withTurn calls do when it is first in the named context's queue.
func (s *session) withTurn(ctx context.Context, name string, do func() error) error {
	done, _ := s.contexts.turns.Take(ctx, cmp.Or(name, sandbox.MainContext))
	defer done()
	s.contexts.awaitResumed(ctx)
	if s.handover.Load() || s.owned.Context().Err() != nil {
		return errHandedOver
	}
	if ctx.Err() != nil {
		return sandbox.NeverStarted(ctx, "run")
	}
	return do()
}

// begin counts a run or an exec as in progress until done, and waits for the life before to end.
func (s *session) begin(ctx context.Context, count *atomic.Int32) (_ context.Context, _ *life, done func()) {
	s.runs.RLock()
	count.Add(1)
	life := s.join()
	ctx, release := sandbox.Within(ctx, life.ctx)
	select {
	case <-life.ready:
	case <-ctx.Done():
	}
	return ctx, life, func() {
		release()
		life.runs.Done()
		count.Add(-1)
		s.runs.RUnlock()
	}
}

func (s *session) run(ctx context.Context, job isolates.Job) (result sandbox.Result, err error) {
	ctx, life, done := s.begin(ctx, &s.running)
	defer done()

	files := s.files.Workspace(ctx)
	execute := func() error {
		ctx, done := s.contexts.interruptible(ctx, job.Run.Context)
		defer done()
		spec := s.record().Spec
		inVM, err := job.Run.InVM(spec)
		if err := cmp.Or(s.owned.Check(ctx), err); err != nil {
			return err
		}
		job.Run.Env = sandbox.MergeMaps(spec.Env, job.Run.Env)
		if inVM {
			result, err = s.runInVM(ctx, job)
		} else {
			result, err = s.runInIsolate(ctx, life, files, s.h.capped(s.record().Namespace, job))
			s.runMicroseconds.Add(int64(1000 * result.Usage.CPUMs))
		}
		result.Generation = s.record().Generation
		return err
	}
	if job.Run.Fresh && ctx.Err() == nil {
		err = execute()
	} else {
		err = s.withTurn(ctx, job.Run.Context, execute)
	}
	if err != nil {
		return result, err
	}
	return result, tooLate(s.confirm(false))
}

func tenantOf(record *placement.Record) isolates.Tenant {
	if record.Spec.Isolation == "shared" {
		return isolates.Tenant{Namespace: record.Namespace}
	}
	return isolates.Tenant{Namespace: record.Namespace, Alone: record.ID}
}

func (s *session) runInIsolate(
	ctx context.Context,
	life *life,
	files sandbox.Workspace,
	job isolates.Job,
) (sandbox.Result, error) {
	tenant := tenantOf(s.record())
	job.Files = func() sandbox.Workspace { return files }
	job.FilesVersion = fmt.Sprint(files.Version())
	if s.machine.Running() { // whose processes change them unseen
		job.FilesVersion = rand.Text()
	}
	tenant.Python = job.Run.Python()
	if job.Run.Fresh {
		return s.h.Isolates.RunOnce(ctx, tenant, job)
	}
	return s.runKept(ctx, life, tenant, job)
}

// restart cancels the runs in progress, waits for them and drops the variables.
// No new run starts until then, or until between has returned, if it is set.
func (s *session) restart(why string, between func() error) error {
	next := newLife(s.ctx)
	defer close(next.ready)
	s.h.mu.Lock()
	ended := s.life
	s.life = next
	s.h.mu.Unlock()
	ended.end(errors.New(why))
	<-ended.ready
	ended.runs.Wait()
	if err := s.dropStale(); err != nil || between == nil {
		return err
	}
	return between()
}

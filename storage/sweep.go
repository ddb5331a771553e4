package storage

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage/internal/chunks"
)

const (
	sweepTick = 250 * time.Millisecond
	// sweepEvery is the time between rounds of sweeps. It is well inside the promised hour for erasing deleted files.
	sweepEvery = 10 * time.Minute
	// shortSweepEvery replaces sweepEvery while a namespace is near its share, because garbage counts toward the share.
	shortSweepEvery = 10 * time.Second
	// verifyEvery is how often every chunk is read, and so how long damage to an unused chunk can go unnoticed.
	verifyEvery = 24 * time.Hour
	// sweepAfterBytes brings a sweep forward, so that garbage stays bounded however
	// fast files are overwritten.
	sweepAfterBytes = 1 << 30
	// lowDisk is the free space below which sweeps run almost continuously.
	lowDisk = 256 << 20
	// sweepers is how many sweeps may run at once. They mostly wait for other nodes.
	sweepers = 32
)

// A sweepRequest says how a store should be swept. A sweep also repairs the store.
type sweepRequest struct {
	soon   bool // if false, the store waits for the next round
	verify bool
	report bool // the cluster is waiting to hear that the sweep is done

	failures int
	retryAt  time.Time
}

// Forget tells storage that a sandbox or snapshot in a store is gone, so that this
// node erases its chunks soon.
func (s *Storage) Forget(store string) { s.mark(store, sweepRequest{soon: true}) }

// SweepLocal asks for the files that were removed from the Local workspace to be erased soon.
func (s *Storage) SweepLocal() { s.mark(localStore, sweepRequest{soon: true}) }

func (s *Storage) mark(store string, d sweepRequest) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !d.soon {
		s.dirty[store] = struct{}{}
		return
	}
	was := s.urgent[store]
	d.verify = d.verify || was.verify
	d.report = d.report || was.report
	if d.failures == 0 {
		d.failures = was.failures
		d.retryAt = was.retryAt
	}
	s.urgent[store] = d
}

// sweepLoop starts the periodic rounds of sweeps, the urgent sweeps between them, and compactions.
func (s *Storage) sweepLoop(ctx context.Context) {
	var written int64
	var compacted time.Time
	last := time.Now()
	// The random start keeps frequent restarts from putting off verification for ever.
	verified := time.Now().Add(-rand.N(verifyEvery))
	for sandbox.Await(ctx, sweepTick) {
		// After an error the cluster still lists the sweeps, so the next tick finds them.
		pending, _ := s.cfg.Cluster.PendingSweeps(ctx)
		for _, store := range pending {
			s.mu.Lock()
			running := s.running[store]
			s.mu.Unlock()
			if !running {
				s.mark(store, sweepRequest{soon: true, report: true})
			}
		}
		written += s.db.Written()
		pressed := s.cfg.Guard.Free() < lowDisk && time.Since(last) > time.Second ||
			s.Short() && time.Since(last) > shortSweepEvery
		if time.Since(last) > sweepEvery || written > sweepAfterBytes || pressed {
			if verify := time.Since(verified) > verifyEvery; s.startRound(ctx, verify) {
				last = time.Now()
				written = 0
				if verify {
					verified = last
				}
			}
		}
		s.startUrgent(ctx)
		if time.Since(compacted) > time.Second && s.compacting.TryLock() {
			compacted = time.Now()
			s.tasks.Go(func() {
				defer s.compacting.Unlock()
				if err := s.db.Compact(ctx); err != nil && ctx.Err() == nil {
					s.cfg.Log.Error("cannot compact the common packs", "error", err)
					sandbox.Pause(ctx, time.Minute)
				}
			})
		}
	}
}

// startRound starts to sweep every store that may hold garbage. With verify, it reads every chunk of every store. It
// returns false if the previous round is still running.
func (s *Storage) startRound(ctx context.Context, verify bool) bool {
	if !s.round.TryLock() {
		return false
	}
	s.tasks.Go(func() {
		defer s.round.Unlock()
		s.sweepDirty(ctx, verify)
	})
	return true
}

func (s *Storage) sweepDirty(ctx context.Context, verify bool) error {
	if verify {
		s.markAll()
	}
	s.mu.Lock()
	dirty := s.dirty
	s.dirty = map[string]struct{}{}
	s.mu.Unlock()
	var all errgroup.Group
	all.SetLimit(sweepers / 2)
	if verify {
		// Verification reads the whole disk, and nobody is waiting for it.
		all.SetLimit(1)
	}
	for store := range dirty {
		all.Go(func() error {
			if ctx.Err() != nil {
				return nil
			}
			if !s.claim(store) {
				s.mark(store, sweepRequest{})
				return nil
			}
			return s.sweep(ctx, store, sweepRequest{verify: verify})
		})
	}
	return all.Wait()
}

func (s *Storage) markAll() error {
	stores, err := s.db.Stores()
	for _, store := range stores {
		s.mark(store, sweepRequest{})
	}
	return err
}

// claim reports whether the caller may sweep a store now. A store has at most one sweep at a time.
func (s *Storage) claim(store string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running[store] {
		return false
	}
	s.running[store] = true
	return true
}

// startUrgent starts sweepers for the stores that cannot wait for a round. Each sweeper runs until none is left.
func (s *Storage) startUrgent(ctx context.Context) {
	next := func() (string, sweepRequest, bool) {
		for store, d := range s.urgent {
			if !s.running[store] && time.Now().After(d.retryAt) && ctx.Err() == nil {
				delete(s.urgent, store)
				s.running[store] = true
				return store, d, true
			}
		}
		return "", sweepRequest{}, false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; s.sweeping < sweepers; s.sweeping++ {
		store, d, found := next()
		if !found {
			return
		}
		s.tasks.Go(func() {
			for found {
				s.sweep(ctx, store, d)
				s.mu.Lock()
				store, d, found = next()
				if !found {
					s.sweeping--
				}
				s.mu.Unlock()
			}
		})
	}
}

// sweep sweeps a store that the caller has claimed. After a failure it schedules a retry.
func (s *Storage) sweep(ctx context.Context, store string, d sweepRequest) (err error) {
	var freed int64
	if store != localStore && store != temporaryStore {
		freed, err = s.replicas.Sweep(ctx, store, d.verify, d.report)
	} else {
		freed, err = s.db.Sweep(ctx, store, func() (chunks.Plan, error) {
			head, err := s.db.Head(store)
			return chunks.Plan{Roots: []sandbox.Hash{head}}, err
		})
	}
	if err != nil && ctx.Err() == nil {
		// Most failures come from a node that is down, or from a race that the next try wins.
		d.soon = true
		d.failures = d.failures + 1
		d.retryAt = time.Now().Add(min(sweepTick<<min(d.failures, 12), sweepEvery))
		if errors.Is(err, sandbox.Unavailable) || errors.Is(err, mesh.ErrUnsent) {
			d.retryAt = time.Now().Add(min(time.Until(d.retryAt), 5*time.Second))
		} else if d.failures > 3 {
			s.cfg.Log.Error(
				"a store cannot be swept or repaired, and will be tried again",
				"store",
				store,
				"error",
				err,
			)
		}
		s.mark(store, d)
	} else if freed > 0 {
		s.cfg.Log.Debug("swept", "store", store, "freedBytes", freed)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.running, store)
	return err
}

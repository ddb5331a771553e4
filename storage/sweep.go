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
	// sweepEvery is well inside the hour within which deleted files are erased.
	sweepEvery = 10 * time.Minute
	// shortSweepEvery takes its place while a namespace is near its share, in which its garbage counts.
	shortSweepEvery = 10 * time.Second
	// verifyEvery is how long a damaged chunk that nobody reads may stay so.
	verifyEvery = 24 * time.Hour
	// sweepAfterBytes brings a sweep forward, so that garbage stays bounded however
	// fast files are overwritten.
	sweepAfterBytes = 1 << 30
	// lowDisk brings a sweep forward when its garbage is worth having back.
	lowDisk = 256 << 20
	// sweepers mostly wait for other nodes.
	sweepers = 32
)

// A due store needs a sweep, which also repairs it.
type due struct {
	soon   bool // or else with the next round
	verify bool
	chore  bool // the cluster is waiting for it

	failures int
	retryAt  time.Time
}

// Forget tells storage that a sandbox or snapshot in a store is gone, so that this
// node erases its chunks soon.
func (s *Storage) Forget(store string) { s.mark(store, due{soon: true}) }

// SweepLocal has what was removed from the Local workspace erased soon.
func (s *Storage) SweepLocal() { s.mark(localStore, due{soon: true}) }

func (s *Storage) mark(store string, d due) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !d.soon {
		s.dirty[store] = struct{}{}
		return
	}
	was := s.due[store]
	d.verify = d.verify || was.verify
	d.chore = d.chore || was.chore
	if d.failures == 0 {
		d.failures = was.failures
		d.retryAt = was.retryAt
	}
	s.due[store] = d
}

// sweepLoop starts rounds, and the sweeps that cannot wait for one.
func (s *Storage) sweepLoop(ctx context.Context) {
	var written int64
	var compacted time.Time
	last := time.Now()
	verified := time.Now().Add(-rand.N(verifyEvery)) // so that restarts do not put it off for ever
	for sandbox.Await(ctx, sweepTick) {
		chores, _ := s.cfg.Cluster.Chores(ctx) // they stay on the list
		for _, store := range chores {
			s.mu.Lock()
			running := s.running[store]
			s.mu.Unlock()
			if !running {
				s.mark(store, due{soon: true, chore: true})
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
		s.startDue(ctx)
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

// startRound sweeps every store that may hold garbage, or with verify reads all of every
// store, unless the round before is still going.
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
		all.SetLimit(1) // it reads the whole disk, and nobody is waiting
	}
	for store := range dirty {
		all.Go(func() error {
			if ctx.Err() != nil {
				return nil
			}
			if !s.claim(store) {
				s.mark(store, due{})
				return nil
			}
			return s.sweep(ctx, store, due{verify: verify})
		})
	}
	return all.Wait()
}

func (s *Storage) markAll() error {
	stores, err := s.db.Stores()
	for _, store := range stores {
		s.mark(store, due{})
	}
	return err
}

// claim reports whether the caller may sweep a store, which has one sweep at a time.
func (s *Storage) claim(store string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running[store] {
		return false
	}
	s.running[store] = true
	return true
}

// startDue starts sweepers for the stores that cannot wait. Each goes on while any is left.
func (s *Storage) startDue(ctx context.Context) {
	next := func() (string, due, bool) {
		for store, d := range s.due {
			if !s.running[store] && time.Now().After(d.retryAt) && ctx.Err() == nil {
				delete(s.due, store)
				s.running[store] = true
				return store, d, true
			}
		}
		return "", due{}, false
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

// sweep sweeps a store that the caller has claimed. If that fails, it is tried again.
func (s *Storage) sweep(ctx context.Context, store string, d due) (err error) {
	var freed int64
	if store != localStore && store != temporaryStore {
		freed, err = s.replicas.Sweep(ctx, store, d.verify, d.chore)
	} else {
		freed, err = s.db.Sweep(ctx, store, func() (chunks.Plan, error) {
			head, err := s.db.Head(store)
			return chunks.Plan{Roots: []sandbox.Hash{head}}, err
		})
	}
	if err != nil && ctx.Err() == nil {
		// Most failures are a node that is down, or a race that the next try wins.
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

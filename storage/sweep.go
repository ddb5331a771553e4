package storage

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

const (
	// sweepEvery is well inside the hour within which deleted files are erased.
	sweepEvery = 10 * time.Minute
	// sweepAfterBytes brings a sweep forward, so that garbage stays bounded however
	// fast files are overwritten.
	sweepAfterBytes = 1 << 30
	// lowDisk brings a sweep forward when its garbage is worth having back.
	lowDisk = 256 << 20
)

// Forget tells storage that a sandbox or snapshot in a store is gone, so that
// its chunks are erased soon.
func (s *Storage) Forget(store string) { s.mark(store, true) }

func (s *Storage) mark(store string, soon bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dirty[store] = s.dirty[store] || soon
}

func (s *Storage) sweepLoop(ctx context.Context) {
	defer close(s.done)
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	var written int64
	for last := time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		written += s.db.Written()
		all := time.Since(last) > sweepEvery || written > sweepAfterBytes || s.cfg.Guard.Free() < lowDisk
		if all {
			last, written = time.Now(), 0
		}
		if err := s.sweep(ctx, all); err != nil && ctx.Err() == nil {
			s.cfg.Log.Error("the sweep failed, and will be tried again", "error", err)
		}
	}
}

// sweep sweeps the stores that should go soon, or all that may hold garbage.
func (s *Storage) sweep(ctx context.Context, all bool) (failures error) {
	s.sweeping.Lock()
	defer s.sweeping.Unlock()
	var due []string
	s.mu.Lock()
	for store, soon := range s.dirty {
		if soon || all {
			due = append(due, store)
			delete(s.dirty, store)
		}
	}
	s.mu.Unlock()

	for _, store := range due {
		freed, err := s.db.Sweep(ctx, store, func() ([]sandbox.Hash, error) {
			if store != localStore {
				return s.cfg.Roots(ctx, store)
			}
			head, err := s.db.Head(store)
			return []sandbox.Hash{head}, err
		})
		if err != nil {
			s.mark(store, false)
			failures = errors.Join(failures, fmt.Errorf("store %s: %w", store, err))
		} else if freed > 0 {
			s.cfg.Log.Debug("swept", "store", store, "freedBytes", freed)
		}
	}
	return failures
}

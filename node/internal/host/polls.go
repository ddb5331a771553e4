package host

import (
	"context"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/placement"
)

const (
	// A watch that is polled has no connection to end with.
	pollPatience = 10 * time.Minute
	maxPolled    = 16
)

// polls are the watches whose changes wait here until they are asked for.
type polls struct {
	mu   sync.Mutex
	byID map[string]map[string]*polled // by sandbox, and then by their own
}

type polled struct {
	*watcher
	expiry *time.Timer
}

// keepWatch answers with the new watch's ID, once that misses no change.
func (h *Host) keepWatch(record *placement.Record, dir string, emit op.Emit) error {
	w, err := newWatcher(dir)
	if err != nil {
		return err
	}
	id := sandbox.NewID()
	started := make(chan error, 2)
	go func() {
		started <- h.linger(h.Registry.Context(), record, w, func(ctx context.Context, _ *placement.Record) error {
			p := &polled{w, time.AfterFunc(pollPatience, func() { w.end(nil) })}
			defer p.expiry.Stop()
			if !h.polls.set(record.ID, id, p) {
				return sandbox.LimitReached.Errorf("the sandbox has its limit of %d watchers; stop some", maxPolled)
			}
			defer h.polls.set(record.ID, id, nil)
			started <- nil
			<-ctx.Done()
			return nil
		})
	}()
	if err := <-started; err != nil {
		return err
	}
	return emit(op.Event{Line: id})
}

// set reports whether there was room.
func (ps *polls) set(sandboxID, id string, p *polled) bool {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	switch own := ps.byID[sandboxID]; {
	case p == nil:
		delete(own, id)
		if len(own) == 0 {
			delete(ps.byID, sandboxID)
		}
	case len(own) == maxPolled:
		return false
	case own == nil:
		ps.byID[sandboxID] = map[string]*polled{id: p}
	default:
		own[id] = p
	}
	return true
}

// pollWatch emits the changes since the last time, or with Close ends the watch.
func (h *Host) pollWatch(record *placement.Record, r op.Request, emit op.Emit) error {
	h.polls.mu.Lock()
	p := h.polls.byID[record.ID][r.Name]
	h.polls.mu.Unlock()
	if p == nil {
		return sandbox.NotFound.Errorf(
			"the sandbox has no such watcher; one ends after %v without a poll, and when the sandbox changes node",
			pollPatience,
		)
	}
	p.expiry.Reset(pollPatience)
	if r.Close {
		p.end(nil)
		return nil
	}
	for range watchBacklog + 1 {
		select {
		case change := <-p.changes:
			if err := emit(op.Event{Change: &change}); err != nil {
				return err
			}
		default:
			return nil
		}
	}
	return nil
}

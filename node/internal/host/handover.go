package host

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/placement"
)

const (
	// A drain waits up to drainPatience, a run's longest timeout, for the requests that
	// a sandbox had in progress. Then it holds new ones back, and gives those that have
	// begun since drainGrace.
	drainPatience = 10 * time.Minute
	drainGrace    = 30 * time.Second
	// maxUnhurried sandboxes can each make one more commit within a second or two of a shutdown.
	maxUnhurried = 1000
)

var errHandedOver = sandbox.StaleOwner.Errorf("the sandbox is going to another node; try again")

// Close puts every sandbox to sleep, with its files committed. Requests in progress get
// some time first.
func (h *Host) Close(grace time.Duration) {
	h.stop()
	h.mu.Lock()
	h.closed = true
	keys := slices.Collect(maps.Keys(h.boxes))
	h.mu.Unlock()
	h.watchers.endAll(errHandedOver)
	deadline := time.Now().Add(grace)
	inParallel(keys, func(key sandbox.Key) {
		err := h.halt(context.Background(), key, halt{why: "the node is shutting down", grace: time.Until(deadline), handover: true, must: true, rouse: true, hurried: len(keys) > maxUnhurried})
		if err != nil && !errors.Is(err, sandbox.StaleOwner) && h.Registry.Context().Err() == nil {
			h.Log.Error("a sandbox did not stop cleanly", "namespace", key.Namespace, "sandbox", key.Name, "error", err)
		}
	})
	h.tasks.Wait()
	h.rousing.Wait()
}

// drainer returns a function that, while the node drains, puts its sandboxes to sleep.
// The cluster takes each from it as soon as that is recorded.
func (h *Host) drainer() func() {
	var released uint64
	var began time.Time
	slots := make(chan struct{}, 128)
	return func() {
		self := h.Registry.Node(h.Registry.Self().ID)
		if self.Released != released {
			released, began = self.Released, time.Now()
			h.watchers.endAll(errHandedOver)
		}
		if !self.Draining {
			return
		}
		for _, a := range h.awake() {
			if !a.ripe(released) && time.Since(began) < drainPatience {
				continue
			}
			slots <- struct{}{}
			h.tasks.Go(func() {
				defer func() { <-slots }()
				h.haltBy(a.record(), op.Sleep, halt{why: "the node is draining", grace: drainGrace, handover: true, must: true, rouse: true, only: a.is})
			})
		}
	}
}

// ripe reports whether the requests that were in progress at its first call in a drain
// have ended.
func (s *session) ripe(drain uint64) bool {
	s.h.mu.Lock()
	defer s.h.mu.Unlock()
	if s.round != drain {
		s.round, s.early = drain, s.requests
	}
	return s.early == 0
}

// loadReporter returns a function that tells the cluster of a change worth telling.
func (h *Host) loadReporter() func() {
	var told placement.Load
	report := func() {
		load := placement.Load{Awake: h.Awake(), CapacityMB: h.memory.limit >> 20, Full: h.Full(), Closed: h.Storage.Closed()}
		if change := load.Awake - told.Awake; load.Full == told.Full && load.Closed == told.Closed && load.CapacityMB == told.CapacityMB && 20*max(change, -change) <= told.Awake {
			return
		}
		told = load
		h.Registry.SetLoad(load)
	}
	report()
	return report
}

// Full reports whether the node is short of memory or of disk.
func (h *Host) Full() bool { return h.memory.short.Load() || h.Storage.Full() }

// shed passes a sandbox that sleeps to a node with room, if this one has none.
func (h *Host) shed(ctx context.Context, key sandbox.Key) error {
	if !h.memory.short.Load() || len(h.Registry.Nodes()) == 1 {
		return nil
	} else if state, _ := h.State(key); state != sandbox.Sleeping {
		return nil
	}
	owned, err := h.Registry.Own(ctx, key)
	if err != nil {
		return err
	}
	if to, err := owned.Destination("", ""); err == nil {
		h.patiently(unknown, func() error {
			_, err := h.move(ctx, key, to, func(s *session) bool { return s == nil })
			return err
		})
	}
	return nil // if it has moved, the wake is refused
}

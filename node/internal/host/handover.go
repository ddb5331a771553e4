package host

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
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
		err := h.halt(
			context.Background(),
			key,
			halt{
				why:      "the node is shutting down",
				grace:    time.Until(deadline),
				handover: true,
				must:     true,
				rouse:    true,
				hurried:  len(keys) > maxUnhurried,
			},
		)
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
			released = self.Released
			began = time.Now()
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
				h.haltBy(
					a.record(),
					op.Sleep,
					halt{
						why:      "the node is draining",
						grace:    drainGrace,
						handover: true,
						must:     true,
						rouse:    true,
						only:     a.is,
					},
				)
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
		s.round = drain
		s.early = s.requests
	}
	return s.early == 0
}

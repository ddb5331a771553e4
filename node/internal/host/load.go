package host

import (
	"context"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement"
)

// loadReporter returns a function that tells the cluster of a change worth telling.
func (h *Host) loadReporter() func() {
	var told placement.Load
	report := func() {
		load := placement.Load{
			Awake:      h.Awake(),
			CapacityMB: h.memory.limit >> 20,
			Full:       h.Full(),
			Closed:     h.Storage.Closed(),
		}
		if change := load.Awake - told.Awake; load.Full == told.Full && load.Closed == told.Closed &&
			load.CapacityMB == told.CapacityMB &&
			20*max(change, -change) <= told.Awake {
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
	}
	if state, _ := h.State(key); state != sandbox.Sleeping {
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

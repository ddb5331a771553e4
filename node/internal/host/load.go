package host

import "github.com/sandbar-edge/sandbar/placement"

// loadReporter returns the task that tells the cluster how loaded this node is. The task stays silent unless the
// number of awake sandboxes has changed by more than 5%, or some other part of the load has changed at all.
func (h *Host) loadReporter() func() {
	var told placement.Load
	report := func() {
		load := placement.Load{
			Awake:      h.AwakeCount(),
			CapacityMB: h.MemoryLimit >> 20,
			Full:       h.memory.short.Load() || h.Storage.Full(),
			Closed:     h.Storage.Closed(),
		}
		change := load.Awake - told.Awake
		sameState := load.Full == told.Full && load.Closed == told.Closed && load.CapacityMB == told.CapacityMB
		if sameState && 20*max(change, -change) <= told.Awake {
			return
		}
		told = load
		h.Registry.Members.SetLoad(load)
	}
	report()
	return report
}

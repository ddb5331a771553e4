package host

import (
	"slices"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// This file puts sandboxes to sleep to free memory, starting with the namespaces that hold the most.

// reliefPatience is how long sandboxes get to free their memory before more are chosen.
const reliefPatience = 10 * time.Second

// workersLag is how long a worker may take to give back the memory of an isolate that has been closed.
const workersLag = 250 * time.Millisecond

// leastHeapToFree is less than the average heap of a full worker, so such a worker always has a larger one.
const leastHeapToFree = 8 << 20

// holdingMemory returns the sandboxes that have a VM or variables, least recently used first.
func (h *Host) holdingMemory() (all []holder) {
	for _, a := range h.awake() {
		if variables := a.variables.Load(); variables != nil || a.machine.Running() {
			all = append(all, holder{a, a.record().Namespace, a.machine.MemoryUsed(), variables.memory()})
		}
	}
	slices.SortFunc(all, func(a, b holder) int { return a.lastUsed.Compare(b.lastUsed) })
	return all
}

// sleepForMemory spares a sandbox that was idle when it was chosen, and has had a request since.
func (h *Host) sleepForMemory(a holder) {
	held := a.memory()
	h.memory.freeing.Add(held)
	defer time.AfterFunc(workersLag, func() { h.memory.freeing.Add(-held) })
	stillDue := func(s *session) bool { return s == a.session && (s.requests == 0 || !a.idle) }
	h.haltBy(a.record(), op.Sleep, halt{why: "memory pressure", must: true, only: stillDue})
}

// relieve puts sandboxes to sleep while the node is short of memory, or their worker is short of address space.
func (h *Host) relieve() {
	r := h.readMemory()
	excess := h.memory.excess(r)
	h.memory.short.Store(excess > 0 || r.total > h.memory.limit/10*9)
	crowded := h.Isolates.Crowded()
	if excess <= 0 {
		h.memory.full.Store(nil)
	} else if h.VMs.Shrink() {
		return
	}
	if excess <= 0 && !crowded {
		return
	}
	all := h.holdingMemory()
	freeing := h.memory.freeing.Load()
	var sleeps []func()
	for _, a := range chooseToSleep(all, r.usage, excess-freeing) {
		sleeps = append(sleeps, func() { h.sleepForMemory(a) })
	}
	h.awaitUpTo(reliefPatience, sleeps)
	if crowded {
		h.relieveWorkers(all)
	}
	h.Isolates.Reap(0)
	if excess > freeing && len(sleeps) == 0 && len(h.Isolates.Workers())+h.VMs.Guests() > 0 {
		h.memory.full.Store(&r.usage)
	} else {
		h.memory.full.Store(nil)
	}
}

// relieveWorkers puts idle sandboxes to sleep whose worker's heaps are near their limit. It takes one at a time, since
// each may end the need, and spares those whose heaps are too small to matter.
func (h *Host) relieveWorkers(all []holder) {
	crowded := func(a holder) bool {
		variables := a.variables.Load()
		return a.idle && variables != nil && variables.crowded()
	}
	candidates := slices.DeleteFunc(slices.Clone(all), func(a holder) bool { return !crowded(a) })
	var largest int64
	for _, a := range candidates {
		largest = max(largest, a.inIsolate)
	}
	for _, a := range candidates {
		if a.inIsolate >= max(largest/2, leastHeapToFree) && crowded(a) {
			h.awaitUpTo(reliefPatience, []func(){func() { h.sleepForMemory(a) }})
		}
	}
}

// sleepToFree starts to put sandboxes to sleep, and reports whether that will free the bytes that are needed.
func (h *Host) sleepToFree(r reading, needed int64) bool {
	freeing := h.memory.freeing.Load()
	var sleeps []func()
	for _, a := range chooseToSleep(h.holdingMemory(), r.usage, r.total-h.memory.limit-freeing) {
		freeing += a.memory()
		sleeps = append(sleeps, func() { h.sleepForMemory(a) })
	}
	h.awaitUpTo(soonestLook, sleeps)
	return freeing >= needed
}

// makeRoomForVM puts idle VMs of a larger namespace to sleep, if their sizes leave no room for this one's.
func (h *Host) makeRoomForVM(namespace string, spec sandbox.Spec) {
	size := sandbox.Sizes[spec.Size].MemoryMB << 20
	if h.VMs.Displaced(namespace, size) == "" {
		return
	}
	for _, a := range h.holdingMemory() {
		if a.idle && a.machine.Running() && a.namespace == h.VMs.Displaced(namespace, size) {
			h.sleepForMemory(a)
		}
	}
}

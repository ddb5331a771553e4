package host

import (
	"slices"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/internal/share"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// This file puts sandboxes to sleep to free memory, starting with the namespaces that hold the most.

// reliefPatience is how long sandboxes get to free their memory before more are chosen.
const reliefPatience = 10 * time.Second

// workersLag is how long a worker may take to give back the memory of an isolate that has been closed.
const workersLag = 250 * time.Millisecond

func (a awake) namespace() string { return a.record().Namespace }
func (a awake) memory() int64     { return a.machine.MemoryUsed() + a.variables.Load().memory() }

// holdingMemory returns the sandboxes that have a VM or variables, least recently used first.
func (h *Host) holdingMemory() []awake {
	all := slices.DeleteFunc(h.awake(), func(a awake) bool { return a.variables.Load() == nil && !a.machine.Running() })
	slices.SortFunc(all, func(a, b awake) int { return a.lastUsed.Compare(b.lastUsed) })
	return all
}

// sleepForMemory spares a sandbox that was idle when it was chosen, and has had a request since.
func (h *Host) sleepForMemory(a awake) {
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
	for _, a := range all {
		if v := a.variables.Load(); crowded && a.idle && v != nil && v.crowded() {
			h.awaitUpTo(reliefPatience, []func(){func() { h.sleepForMemory(a) }}) // one at a time, since each changes the answer
		}
	}
	h.Isolates.Reap(0)
	if excess > freeing && len(sleeps) == 0 && len(h.Isolates.Workers())+h.VMs.Guests() > 0 {
		h.memory.full.Store(&r.usage)
	} else {
		h.memory.full.Store(nil)
	}
}

// sleepToFree starts to put sandboxes to sleep, and reports whether that will free some bytes.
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

// chooseToSleep takes idle sandboxes of the namespaces that hold the most, until those would free some bytes. If
// they have none, and other namespaces need memory too, it takes a busy VM of the namespace that holds the very most.
func chooseToSleep(all []awake, usage share.Usage, excess int64) (chosen []awake) {
	largest := usage.Largest()
	threshold := heavyThreshold(usage)
	heavy := slices.DeleteFunc(slices.Clone(all), func(a awake) bool { return usage[a.namespace()] < threshold })
	for _, a := range heavy {
		if a.idle && excess > 0 {
			chosen = append(chosen, a)
			excess -= a.memory()
		}
	}
	if len(chosen) > 0 || excess <= 0 || len(usage) < 2 {
		return chosen
	}
	// A VM that holds little is not the cause, and its sleep would only be followed by another's.
	isCause := func(a awake) bool { return a.namespace() == largest && a.machine.MemoryUsed() >= leastToStop }
	if i := slices.IndexFunc(heavy, isCause); i >= 0 {
		return heavy[i : i+1]
	}
	return nil
}

// makeRoomForVM puts idle VMs of a larger namespace to sleep, if their sizes leave no room for this one's.
func (h *Host) makeRoomForVM(namespace string, spec sandbox.Spec) {
	size := sandbox.Sizes[spec.Size].MemoryMB << 20
	if h.VMs.Displaced(namespace, size) == "" {
		return
	}
	for _, a := range h.holdingMemory() {
		if a.idle && a.machine.Running() && a.namespace() == h.VMs.Displaced(namespace, size) {
			h.sleepForMemory(a)
		}
	}
}

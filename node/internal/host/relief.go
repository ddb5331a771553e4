package host

import (
	"slices"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// This file puts sandboxes to sleep to free memory, starting with the namespaces that hold the most.

// reliefWait is how long sandboxes get to free their memory before more are chosen.
const reliefWait = 10 * time.Second

// workersLag is how long a worker may take to give back the memory of an isolate that has been closed.
const workersLag = 250 * time.Millisecond

// leastHeapToFree is less than the average heap in a full worker, so a full worker always has a heap that is larger.
const leastHeapToFree = 8 << 20

// holdingMemory returns the sandboxes that have a VM or variables, least recently used first.
func (m *memoryGuard) holdingMemory() (all []memoryUser) {
	for _, a := range m.host.observeRunning() {
		if variables := a.Runs.variables.Load(); variables != nil || a.Machine.Running() {
			all = append(all, memoryUser{a, a.Record().Namespace, a.Machine.MemoryUsed(), variables.memory()})
		}
	}
	slices.SortFunc(all, func(a, b memoryUser) int { return a.lastUsed.Compare(b.lastUsed) })
	return all
}

// sleepForMemory puts a sandbox to sleep, unless it was chosen for being idle and now has a request in progress.
func (m *memoryGuard) sleepForMemory(a memoryUser) {
	held := a.memory()
	m.freeing.Add(held)
	defer time.AfterFunc(workersLag, func() { m.freeing.Add(-held) })
	stillDue := func(s *Awake) bool { return s == a.Awake && (s.requests == 0 || !a.idle) }
	m.host.stopAutomatically(a.Record(), stopOrder{why: "memory pressure", must: true, only: stillDue})
}

// relieve puts sandboxes to sleep while the node is short of memory, or their worker is short of address space.
func (m *memoryGuard) relieve() {
	r := m.measure()
	excess := m.excess(r)
	m.short.Store(excess > 0 || r.total > m.limit/10*9)
	crowded := m.host.Isolates.Crowded()
	if excess <= 0 {
		m.full.Store(nil)
	} else if m.host.VMs.Shrink() {
		return
	}
	if excess <= 0 && !crowded {
		return
	}
	all := m.holdingMemory()
	freeing := m.freeing.Load()
	var sleeps []func()
	for _, a := range chooseToSleep(all, r.usage, excess-freeing) {
		sleeps = append(sleeps, func() { m.sleepForMemory(a) })
	}
	m.host.awaitUpTo(reliefWait, sleeps)
	if crowded {
		m.relieveWorkers(all)
	}
	m.host.Isolates.Reap(0)
	if excess > freeing && len(sleeps) == 0 && len(m.host.Isolates.Workers())+m.host.VMs.Guests() > 0 {
		m.full.Store(&r.usage)
	} else {
		m.full.Store(nil)
	}
}

// relieveWorkers puts idle sandboxes to sleep if their worker's heaps are near their limit. It takes one sandbox at a
// time, since each sleep may be enough, and spares the sandboxes whose heaps are too small to matter.
func (m *memoryGuard) relieveWorkers(all []memoryUser) {
	crowded := func(a memoryUser) bool {
		variables := a.Runs.variables.Load()
		return a.idle && variables != nil && variables.crowded()
	}
	candidates := slices.DeleteFunc(slices.Clone(all), func(a memoryUser) bool { return !crowded(a) })
	var largest int64
	for _, a := range candidates {
		largest = max(largest, a.inIsolate)
	}
	for _, a := range candidates {
		if a.inIsolate >= max(largest/2, leastHeapToFree) && crowded(a) {
			m.host.awaitUpTo(reliefWait, []func(){func() { m.sleepForMemory(a) }})
		}
	}
}

// sleepToFree starts to put sandboxes to sleep, and reports whether that will free the bytes that are needed.
func (m *memoryGuard) sleepToFree(r reading, needed int64) bool {
	freeing := m.freeing.Load()
	var sleeps []func()
	for _, a := range chooseToSleep(m.holdingMemory(), r.usage, r.total-m.limit-freeing) {
		freeing += a.memory()
		sleeps = append(sleeps, func() { m.sleepForMemory(a) })
	}
	m.host.awaitUpTo(minMeasureInterval, sleeps)
	return freeing >= needed
}

// makeRoomForVM puts the idle VMs of a namespace that holds more memory to sleep, until a new VM of a spec fits.
func (m *memoryGuard) makeRoomForVM(namespace string, spec sandbox.Spec) {
	size := sandbox.Sizes[spec.Size].MemoryMB << 20
	if m.host.VMs.Displaced(namespace, size) == "" {
		return
	}
	for _, a := range m.holdingMemory() {
		if a.idle && a.Machine.Running() && a.namespace == m.host.VMs.Displaced(namespace, size) {
			m.sleepForMemory(a)
		}
	}
}

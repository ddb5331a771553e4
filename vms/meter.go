package vms

import (
	"sync/atomic"
	"time"
)

// A Meter measures what a machine uses of the host, and sets its share of busy processors. Its methods never wait
// for a guest to start or stop. A machine without a guest uses nothing.
type Meter struct {
	running *atomic.Pointer[guest]
	// unreported is the processor time, in nanoseconds, that has been counted and not yet returned by Spent.
	unreported atomic.Int64
}

// MemoryUsed returns the bytes that the guest holds.
func (m *Meter) MemoryUsed() int64 {
	if g := m.running.Load(); g != nil {
		return g.MemoryUsed()
	}
	return 0
}

// CPUUsed returns the processor time that the current guest has had.
func (m *Meter) CPUUsed() time.Duration {
	if g := m.running.Load(); g != nil {
		return g.CPUUsed()
	}
	return 0
}

// Spent returns the processor time that the machine's guests have had since the last call, as the host counts it.
func (m *Meter) Spent() time.Duration {
	if g := m.running.Load(); g != nil {
		m.count(g)
	}
	return time.Duration(m.unreported.Swap(0))
}

// count adds the processor time that g has had since it was last counted. Call it before g ends, because a guest
// that has ended reports no time.
func (m *Meter) count(g *guest) {
	now := int64(g.CPUUsed())
	for {
		counted := g.meteredCPU.Load()
		if now <= counted {
			return
		}
		if g.meteredCPU.CompareAndSwap(counted, now) {
			m.unreported.Add(now - counted)
			return
		}
	}
}

// Share returns the guest's size in thousandths of a processor. On a busy host, a namespace's guests get processor
// time in proportion to this number.
func (m *Meter) Share() int64 {
	if g := m.running.Load(); g != nil {
		return g.spec.MilliCPU
	}
	return 0
}

// Weigh gives the guest a fraction, up to 1, of the processor time that its namespace gets on a busy host.
func (m *Meter) Weigh(fraction float64) {
	g := m.running.Load()
	weight := int64(fraction*1e4) + 1
	if g != nil && g.weight.Swap(weight) != weight {
		g.Weigh(fraction)
	}
}

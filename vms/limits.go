package vms

import (
	"context"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/internal/share"
)

const (
	// overcommit is how many times the memory limit the guests' sizes may add up to. Most touch
	// a small part of theirs. If they touch more, the node puts idle ones to sleep, and at the
	// limit the kernel ends one, not the node.
	overcommit = 4
	// No guest starts with less than leastDisk free, and a save leaves as much. With less than lowDisk, no
	// image is made and no guest is kept warm.
	lowDisk, leastDisk = 1 << 30, 256 << 20
)

// reserveMemory promises memory to a guest that is about to start.
func (p *Pool) reserveMemory(memory int64) error {
	if p.cfg.DiskFree() < leastDisk {
		return sandbox.DiskFull.Errorf("the node's disk has no room for another VM; free space there, or add a node")
	}
	for {
		p.mu.Lock()
		fits := p.reservedMemory+memory <= overcommit*p.cfg.MemoryLimit
		if fits {
			p.reservedMemory += memory
		}
		p.mu.Unlock()
		if fits {
			return nil
		}
		if !p.dropWarm() {
			return sandbox.Overloaded.Errorf(
				"the node has no memory for another VM of %d MiB; try again, choose a smaller size, "+
					"or put sandboxes to sleep",
				memory>>20,
			)
		}
	}
}

// fitsShare reports whether a namespace's machines may have sizes that add up to held, of a total for all
// namespaces, once one of some size has been added. A namespace's only machine may be of any size that fits.
func (p *Pool) fitsShare(size, held, total int64) bool {
	free := overcommit*p.cfg.MemoryLimit - total
	return held == size && free >= 0 || share.Allows(held, free)
}

// Displaced returns the namespace that should put a machine to sleep so that another namespace can start one of
// some size. It is "" if there is room, or if no namespace has much more than that one.
func (p *Pool) Displaced(namespace string, size int64) string {
	usage := p.namespaceMemory.Usage()
	held := usage[namespace] + size
	largest := usage.Largest()
	if p.fitsShare(size, held, usage.Total()+size) || usage[largest] <= held {
		return ""
	}
	return largest
}

// hold sets how much of its namespace's share the machine has. It needs m.mu.
func (m *Machine) hold(size int64) (held, total int64) {
	held, total = m.pool.namespaceMemory.Add(m.opts.Namespace, size-m.size)
	m.size = size
	return held, total
}

// takeShare is for a machine that is about to start a guest. It needs m.mu.
func (m *Machine) takeShare() error {
	size := sandbox.Sizes[m.opts.Spec().Size].MemoryMB << 20
	if held, total := m.hold(size); m.pool.fitsShare(size, held, total) {
		return nil
	}
	m.hold(0)
	return sandbox.Overloaded.Errorf("the node has no memory for another VM of %d MiB in namespace %q; "+
		"try again, choose a smaller size, or put sandboxes to sleep", size>>20, m.opts.Namespace)
}

// hasRoomForWarm reports whether a warm guest would leave a quarter of what may be promised.
func (p *Pool) hasRoomForWarm(memory int64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.reservedMemory+memory <= (overcommit-1)*p.cfg.MemoryLimit && p.cfg.DiskFree() >= lowDisk
}

// trimCache keeps the saved machines' copies from filling the host's disk.
func (p *Pool) trimCache() { p.savedCache.trim(p.cfg.DiskFree() < 4*lowDisk) }

// followLease pauses the sandboxes' guests while the node has no lease.
func (p *Pool) followLease() {
	pause := !p.cluster.Valid()
	var all sync.WaitGroup
	defer all.Wait()
	for _, g := range p.liveGuests() {
		if !g.claimed.Load() || g.paused.Load() == pause || !g.control.TryLock() {
			continue
		}
		all.Go(func() {
			defer g.control.Unlock()
			ctx, cancel := context.WithTimeout(g.ctx, time.Minute)
			defer cancel()
			change := g.Resume
			if pause {
				change = g.Pause
			}
			g.paused.Store(pause)
			if change(ctx) != nil {
				g.terminate(stoppedError("it could not be paused or resumed when its node lost touch with the cluster"))
			}
		})
	}
}

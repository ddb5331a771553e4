package vms

import (
	"context"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/internal/share"
)

const (
	// overcommit is how many times the memory limit the guests' sizes may add up to. Most guests touch a small part of
	// their memory. If they touch more, the node puts idle guests to sleep. At the limit the kernel kills a guest, and
	// not the node.
	overcommit = 4
	// No guest starts with less than minFreeDisk free, and a save must leave that much. With less than lowFreeDisk, no
	// image is made and no guest is kept warm.
	lowFreeDisk, minFreeDisk = 1 << 30, 256 << 20
)

// reserveMemory reserves memory for a guest that is about to start. It discards warm guests to make room.
func (p *Pool) reserveMemory(memory int64) error {
	if p.cfg.DiskFree() < minFreeDisk {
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

// fitsShare reports whether a namespace may add a machine of the given size. With that machine, the namespace's
// machines add up to held, and all machines add up to total. A namespace's only machine may have any size that fits.
func (p *Pool) fitsShare(size, held, total int64) bool {
	free := overcommit*p.cfg.MemoryLimit - total
	return held == size && free >= 0 || share.Allows(held, free)
}

// Displaced returns the namespace that should put a machine to sleep so that the given namespace can start a machine of
// the given size. It returns "" if there is room, or if no other namespace would hold more.
func (p *Pool) Displaced(namespace string, size int64) string {
	usage := p.namespaceMemory.Usage()
	held := usage[namespace] + size
	largest := usage.Largest()
	if p.fitsShare(size, held, usage.Total()+size) || usage[largest] <= held {
		return ""
	}
	return largest
}

// A memoryShare is the memory that one machine counts for in its namespace's share of the node.
type memoryShare struct {
	pool      *Pool
	namespace string
	size      int64
}

// set changes the size without a check. It returns the new sums for the namespace and for the node.
func (s *memoryShare) set(size int64) (held, total int64) {
	held, total = s.pool.namespaceMemory.Add(s.namespace, size-s.size)
	s.size = size
	return held, total
}

// acquire sets the size for a guest that is about to start, unless the namespace would then exceed its share.
func (s *memoryShare) acquire(size int64) error {
	if held, total := s.set(size); s.pool.fitsShare(size, held, total) {
		return nil
	}
	s.set(0)
	return sandbox.Overloaded.Errorf("the node has no memory for another VM of %d MiB in namespace %q; "+
		"try again, choose a smaller size, or put sandboxes to sleep", size>>20, s.namespace)
}

// hasRoomForWarm reports whether one more warm guest would leave a quarter of the reservable memory free.
func (p *Pool) hasRoomForWarm(memory int64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.reservedMemory+memory <= (overcommit-1)*p.cfg.MemoryLimit && p.cfg.DiskFree() >= lowFreeDisk
}

// trimCache keeps the saved machines' copies from filling the host's disk.
func (p *Pool) trimCache() { p.savedCache.trim(p.cfg.DiskFree() < 4*lowFreeDisk) }

// followLease pauses the sandboxes' guests while the node has no lease.
func (p *Pool) followLease() {
	pause := !p.cluster.Valid()
	var all sync.WaitGroup
	defer all.Wait()
	for _, g := range p.liveGuests() {
		if !g.needsLease.Load() || g.paused.Load() == pause || !g.control.TryLock() {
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

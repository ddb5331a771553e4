package vms

import (
	"context"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

const (
	// overcommit is how many times the memory limit the guests' sizes may add up to. Most touch
	// a small part of theirs. If they touch more, the node puts idle ones to sleep, and at the
	// limit the kernel ends one, not the node.
	overcommit = 4
	// With less than lowDisk free no guest starts. A save leaves at least leastDisk.
	lowDisk, leastDisk = 1 << 30, 256 << 20
)

// admit promises memory to a guest that is about to start.
func (p *Pool) admit(memory int64) error {
	if p.cfg.DiskFree() < lowDisk {
		return sandbox.DiskFull.Errorf("the node's disk has no room for another VM; free space there, or add a node")
	}
	for {
		p.mu.Lock()
		fits := p.promised+memory <= overcommit*p.cfg.MemoryLimit
		if fits {
			p.promised += memory
		}
		if p.mu.Unlock(); fits {
			return nil
		} else if !p.dropWarm() {
			return sandbox.Overloaded.Errorf("the node has no memory for another VM of %d MiB; try again, choose a smaller size, or put sandboxes to sleep", memory>>20)
		}
	}
}

// roomy reports whether a warm guest would leave a quarter of what may be promised.
func (p *Pool) roomy(memory int64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.promised+memory <= (overcommit-1)*p.cfg.MemoryLimit && p.cfg.DiskFree() >= lowDisk
}

// trimCache keeps the saved machines' copies from filling the host's disk.
func (p *Pool) trimCache() { p.cache.trim(p.cfg.DiskFree() < 4*lowDisk) }

// followLease pauses the sandboxes' guests while the node has no lease.
func (p *Pool) followLease() {
	pause := !p.cluster.Valid()
	var all sync.WaitGroup
	defer all.Wait()
	for _, g := range p.live() {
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
			if g.paused.Store(pause); change(ctx) != nil {
				g.end(stopped("it could not be paused or resumed when its node lost touch with the cluster"))
			}
		})
	}
}

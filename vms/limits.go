package vms

import (
	"context"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/sparse"
	"github.com/sandbar-edge/sandbar/vms/internal/vmm"
)

const (
	// overcommit is how many times the memory limit the guests' sizes may add up to. Most touch
	// a small part of theirs. If they touch more, the node puts idle ones to sleep, and at the
	// limit the kernel ends one, not the node.
	overcommit = 4
	// With less than lowDisk free no guest starts. With less than leastDisk, one is stopped.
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

// guardDisk keeps guests' sparse disks from filling the host's. It stops the one that grows fastest.
func (p *Pool) guardDisk() {
	free := p.cfg.DiskFree()
	p.cache.trim(free < 4*lowDisk)
	var worst *guest
	var most int64
	for _, g := range p.live() {
		used := sparse.Used(g.file(vmm.Disk))
		if growth := used - g.diskUsed; growth > most && g.diskUsed > 0 {
			worst, most = g, growth
		}
		g.diskUsed = used
	}
	if worst != nil && free < leastDisk+2*most {
		worst.end(stopped("its node's disk is full"))
	}
}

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

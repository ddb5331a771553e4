package vms

import (
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
	"github.com/sandbar-edge/sandbar/vms/internal/vmm"
)

const (
	// fastestGrowth is more bytes than a guest can allocate in a millisecond.
	fastestGrowth = 4 << 20
	// These are the shortest and the longest pause between two checks of a guest's memory.
	minMemoryCheck, maxMemoryCheck = 10 * time.Millisecond, 250 * time.Millisecond
	// freeingTime is how long gVisor may take to give back the memory of a process that has ended.
	freeingTime = 2 * time.Second
)

// guardMemory keeps a gVisor guest within its size. At the cgroup's limit the host would kill the whole guest. That
// limit is therefore higher than the size, and guardMemory first has the agent kill the largest process.
func (g *guest) guardMemory() {
	limit := g.spec.MemoryMB<<20 + vmm.SentryMemory
	for pause := minMemoryCheck; sandbox.Pause(g.ctx, pause); {
		if g.Idle() {
			pause = maxMemoryCheck
			continue
		}
		room := limit - g.MemoryUsed()
		untilFull := time.Duration(room/fastestGrowth) * time.Millisecond
		pause = min(max(untilFull, minMemoryCheck), maxMemoryCheck)
		if room >= 0 || g.frozen.Load() || callNoResult(g, channel.KillLargest, channel.Nothing{}) != nil {
			continue
		}
		freed := time.Now().Add(freeingTime)
		for last := g.MemoryUsed(); last > limit && time.Now().Before(freed) && sandbox.Pause(g.ctx, minMemoryCheck); {
			now := g.MemoryUsed()
			if now > last+fastestGrowth { // another process is growing
				break
			}
			last = min(last, now)
		}
	}
}

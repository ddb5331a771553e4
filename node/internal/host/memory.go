package host

import (
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/prometheus/procfs"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// reliefPatience is how long sandboxes get to free their memory before more are chosen.
const reliefPatience = 10 * time.Second

// memory knows how far the node is over its limit.
type memory struct {
	limit int64
	used  *atomic.Int64
	// short says that the node is near its limit, and full that it is over it and sleep
	// cannot free enough, because what is left is in use.
	short, full *atomic.Bool
}

// DefaultMemoryLimit is 80% of the machine's memory, or of the cgroup's.
func DefaultMemoryLimit() int64 {
	total, _ := memlimit.FromSystem()
	if cgroup, err := memlimit.FromCgroup(); err == nil {
		total = min(total, cgroup)
	}
	return int64(total / 10 * 8)
}

func newMemory(limit int64) memory {
	return memory{limit, new(atomic.Int64), new(atomic.Bool), new(atomic.Bool)}
}

func (m memory) admit() error {
	if m.full.Load() {
		return sandbox.Overloaded.Errorf("the node has no memory for another isolate; try again")
	}
	return nil
}

// excess returns how many bytes should be freed: what the given processes and the
// guests hold beyond the limit, or what the whole machine lacks.
func (m memory) excess(pids []int, guests int64) int64 {
	used := guests
	for _, pid := range pids {
		if proc, err := procfs.NewProc(pid); err == nil {
			if pages, err := proc.Statm(); err == nil {
				used += int64(pages.Resident-pages.Shared) * int64(os.Getpagesize())
			}
		}
	}
	m.used.Store(used)
	excess := used - m.limit
	if fs, err := procfs.NewDefaultFS(); err == nil {
		if info, err := fs.Meminfo(); err == nil && info.MemAvailableBytes != nil {
			excess = max(excess, int64(*info.MemTotalBytes/25)-int64(*info.MemAvailableBytes))
		}
	}
	return excess
}

// MemoryUsed is what the node, its workers and its guests held when last measured, in bytes.
func (h *Host) MemoryUsed() int64 { return h.memory.used.Load() }

// relieve puts idle sandboxes to sleep, least recently used first, while the node
// is short of memory or their worker is short of address space.
func (h *Host) relieve() {
	excess := h.memory.excess(append(h.Isolates.Workers(), os.Getpid()), h.VMs.MemoryUsed())
	h.memory.short.Store(excess > 0 || h.memory.used.Load() > h.memory.limit/10*9)
	crowded := h.Isolates.Crowded()
	if excess <= 0 && !crowded {
		h.memory.full.Store(false)
		return
	}
	if excess > 0 && h.VMs.Shrink() {
		return
	}
	all := h.awake()
	slices.SortFunc(all, func(a, b awake) int { return a.lastUsed.Compare(b.lastUsed) })
	sleep := func(a awake) {
		h.haltBy(a.record(), op.Sleep, halt{why: "memory pressure", must: true, only: func(s *session) bool { return s == a.session && s.requests == 0 }})
	}
	var chosen []func()
	for _, a := range all {
		switch v := a.variables.Load(); {
		case !a.idle || v == nil && !a.machine.Running():
		case excess > 0:
			chosen, excess = append(chosen, func() { sleep(a) }), excess-a.machine.MemoryUsed()-v.memory()
		case crowded && v != nil && v.crowded():
			h.awaitUpTo(reliefPatience, []func(){func() { sleep(a) }}) // one at a time, since each changes the answer
		}
	}
	h.awaitUpTo(reliefPatience, chosen)
	h.Isolates.Reap(0)
	h.memory.full.Store(excess > 0 && len(chosen) == 0 && len(h.Isolates.Workers())+h.VMs.Guests() > 0)
}

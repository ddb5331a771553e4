package host

import (
	"context"
	"os"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/prometheus/procfs"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/internal/share"
	"github.com/sandbar-edge/sandbar/isolates"
)

// This file measures the node's memory, and stops runs that take it far past its limit.

// A memoryGuard keeps the node within its memory limit.
type memoryGuard struct {
	host  *Host
	limit int64
	used  atomic.Int64
	// short says that the node is near its limit.
	short atomic.Bool
	// full is set while the node is over its limit and sleep cannot free enough, because what is left is in use.
	// It points to the bytes that each namespace holds.
	full atomic.Pointer[share.Usage]
	// freeing is how many bytes will come free when the sleeps that the guard has started are over.
	freeing atomic.Int64
	// begun has a token if a run has begun since the guard last looked.
	begun chan struct{}
}

// DefaultMemoryLimit is 80% of the machine's memory, or of the cgroup's.
func DefaultMemoryLimit() int64 {
	total, _ := memlimit.FromSystem()
	if cgroup, err := memlimit.FromCgroup(); err == nil {
		total = min(total, cgroup)
	}
	return int64(total / 10 * 8)
}

func newMemoryGuard(h *Host) *memoryGuard {
	return &memoryGuard{host: h, limit: h.MemoryLimit, begun: make(chan struct{}, 1)}
}

// heavyThreshold is half of what the largest namespace holds, rounded up.
func heavyThreshold(usage share.Usage) int64 { return (usage[usage.Largest()] + 1) / 2 }

// isHeavy reports whether a namespace holds at least half as much as any other.
func isHeavy(usage share.Usage, namespace string) bool {
	return usage[namespace] >= heavyThreshold(usage)
}

// admit refuses the namespaces that have filled the node.
func (m *memoryGuard) admit(namespace, what string) error {
	if usage := m.full.Load(); usage != nil && isHeavy(*usage, namespace) {
		const format = "the node has no memory for another %s in namespace %q; try again"
		return sandbox.Overloaded.Errorf(format, what, namespace)
	}
	return nil
}

// A reading is the node's memory at one moment.
type reading struct {
	// total is all the memory in use. usage has only the memory of namespaces, and not that of the node or of warm VMs.
	total int64
	usage share.Usage
	// workers has what each worker holds.
	workers map[isolates.Worker]int64
}

func privateMemory(pid int) int64 {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return 0
	}
	pages, _ := proc.Statm() // The counts are zero once the process has ended.
	return int64(pages.Resident-pages.Shared) * int64(os.Getpagesize())
}

func (m *memoryGuard) measure() reading {
	r := reading{usage: m.host.VMs.MemoryUsed(), workers: map[isolates.Worker]int64{}}
	for _, worker := range m.host.Isolates.Workers() {
		r.workers[worker] = privateMemory(worker.PID)
		r.usage[worker.Namespace] += r.workers[worker]
	}
	r.total = r.usage.Total() + privateMemory(os.Getpid())
	delete(r.usage, "")
	m.used.Store(r.total)
	return r
}

// excess returns how many bytes should be freed: what the node holds beyond its limit, or what the whole
// machine lacks.
func (m *memoryGuard) excess(r reading) int64 {
	excess := r.total - m.limit
	if fs, err := procfs.NewDefaultFS(); err == nil {
		if info, err := fs.Meminfo(); err == nil && info.MemAvailableBytes != nil {
			excess = max(excess, int64(*info.MemTotalBytes/25)-int64(*info.MemAvailableBytes))
		}
	}
	return excess
}

// MemoryUsed is what the node, its workers and its guests held when last measured, in bytes.
func (h *Host) MemoryUsed() int64 { return h.memory.used.Load() }

const (
	// growthPerCore is more bytes than runs can take in a millisecond on one processor.
	growthPerCore = 2 << 20
	// These bound the time between two measurements while code runs.
	minMeasureInterval = 20 * time.Millisecond
	maxMeasureInterval = 500 * time.Millisecond
	// A worker that holds less than leastToStop is not the cause of a shortage.
	leastToStop = 64 << 20
)

// expectRun tells the guard that a run is about to begin.
func (m *memoryGuard) expectRun() {
	select {
	case m.begun <- struct{}{}:
	default:
	}
}

// stopRunaways stops runs that take the node a tenth past its limit, since sleep frees only idle sandboxes. It
// measures while runs are in progress, and the closer the node is to that ceiling, the more often it measures.
func (m *memoryGuard) stopRunaways(ctx context.Context) {
	ceiling := m.limit + m.limit/10
	pauseFor := func(used int64) time.Duration {
		untilFull := time.Duration((ceiling-used)/growthPerCore/int64(runtime.NumCPU())) * time.Millisecond
		return min(max(untilFull, minMeasureInterval), maxMeasureInterval)
	}
	for running := false; ; {
		if !running {
			select {
			case <-m.begun:
			case <-ctx.Done():
			}
		}
		if !sandbox.Pause(ctx, pauseFor(m.used.Load())) {
			return
		}
		r := m.measure()
		if r.total > ceiling && !m.sleepToFree(r, r.total-ceiling) {
			m.stopLargestWorker(r)
		}
		running = m.host.Isolates.Running()
	}
}

// stopLargestWorker ends a worker that is running code, if its namespace is one of those that hold the most.
func (m *memoryGuard) stopLargestWorker(r reading) {
	var largest isolates.Worker
	for worker, held := range r.workers {
		if worker.Running && held > max(r.workers[largest], leastToStop) && isHeavy(r.usage, worker.Namespace) {
			largest = worker
		}
	}
	if largest.Running {
		m.host.Log.Warn("the node is out of memory, so a worker is stopped", "namespace", largest.Namespace)
		m.host.Isolates.StopForMemory(largest)
	}
}

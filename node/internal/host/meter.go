package host

import (
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/ledger/usage"
)

// This file meters what awake sandboxes use outside any request: memory, the VM's processor time, and traffic.

// meterEvery is how much of that use a crash may leave unmetered. Each awake sandbox costs a write that often.
const meterEvery = 10 * time.Second

// A meter has the memory that a sandbox has held since its use was last reported to the ledger.
type meter struct {
	mu                sync.Mutex
	sampled, reported time.Time
	memoryByteSeconds float64
}

func (s *Awake) memoryHeld() int64 { return s.Machine.MemoryUsed() + s.Runs.variables.Load().memory() }

// sampleMemory assumes that the memory which is held now has been held since the last sample.
func (s *Awake) sampleMemory() {
	held := s.memoryHeld()
	m := &s.meter
	m.mu.Lock()
	defer m.mu.Unlock()
	m.memoryByteSeconds += float64(held) * time.Since(m.sampled).Seconds()
	m.sampled = time.Now()
}

// reportUsage passes the sandbox's use to the ledger, unless the last report is younger than minAge.
func (s *Awake) reportUsage(minAge time.Duration) {
	m := &s.meter
	m.mu.Lock()
	if time.Since(m.reported) < minAge {
		m.mu.Unlock()
		return
	}
	used := usage.Totals{MemoryByteSeconds: m.memoryByteSeconds}
	m.memoryByteSeconds = 0
	m.reported = time.Now()
	m.mu.Unlock()
	used.CPUMs = float64(s.Machine.Spent().Microseconds()) / 1000
	used.EgressBytes, used.IngressBytes = s.Egress.Traffic()
	if used != (usage.Totals{}) {
		s.Host.Ledger.Spent(s.Record().Namespace, s.Record().ID, used)
	}
}

// ReportUsage brings the ledger up to date for a sandbox. A key without a name stands for a whole namespace.
func (h *Host) ReportUsage(key sandbox.Key) {
	all := []*Awake{h.ifAwake(key)}
	if key.Name == "" {
		for _, s := range h.observeRunning() {
			all = append(all, s.Awake)
		}
	}
	for _, s := range all {
		if s != nil && s.Record().Namespace == key.Namespace {
			s.sampleMemory()
			s.reportUsage(0)
		}
	}
}

// tickMeters samples every awake sandbox. It also puts a VM to sleep if its namespace is far past its processor quota,
// since a background process makes no request that could be refused.
func (h *Host) tickMeters() {
	var due []func()
	all := h.observeRunning()
	for _, s := range all {
		record := s.Record()
		vmRuns := s.Machine.Running()
		if vmRuns {
			s.auditGuestChanges()
		}
		s.sampleMemory()
		if !vmRuns || h.Registry.Policies.Get(record.Namespace).CPUMsPerMinute <= 0 {
			s.reportUsage(meterEvery)
			continue
		}
		s.reportUsage(0)
		if h.Ledger.Quotas.Overdrawn(record.Namespace) {
			order := stopOrder{why: "cpuMsPerMinute", must: true, only: s.is}
			due = append(due, func() { h.stopAutomatically(record, order) })
		}
	}
	shareProcessors(all)
	h.awaitUpTo(clockTick, due)
}

// shareProcessors weighs the VMs so that each namespace's VMs together get the same share of the processors.
func shareProcessors(all []observed) {
	totals := map[string]int64{}
	for _, s := range all {
		if s.Machine.Running() {
			totals[s.Record().Namespace] += s.Machine.Share()
		}
	}
	for _, s := range all {
		if total := totals[s.Record().Namespace]; total > 0 {
			s.Machine.Weigh(float64(s.Machine.Share()) / float64(total))
		}
	}
}

package host

import (
	"cmp"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/node/internal/usage"
)

const (
	// meterEvery is how much of its memory, its guest's processor time and its traffic a crash may
	// leave unmetered. Each sandbox that is awake costs a write that often.
	meterEvery = 10 * time.Second
	// maxPathBytes of changed paths go in one event. The rest are counted.
	maxPathBytes = 128 << 10
)

// A meter has what a session has used outside its requests, since that was last passed on.
type meter struct {
	mu                sync.Mutex
	sampled, settled  time.Time
	memoryByteSeconds float64
}

// sample takes the memory that is held now to have been held since the last.
func (s *session) sample() {
	held := s.machine.MemoryUsed() + s.variables.Load().memory()
	m := &s.meter
	m.mu.Lock()
	defer m.mu.Unlock()
	m.memoryByteSeconds = m.memoryByteSeconds + float64(held)*time.Since(m.sampled).Seconds()
	m.sampled = time.Now()
}

// settle passes the meter on, unless that was done within some time.
func (s *session) settle(within time.Duration) {
	m := &s.meter
	m.mu.Lock()
	if time.Since(m.settled) < within {
		m.mu.Unlock()
		return
	}
	used := usage.Totals{MemoryByteSeconds: m.memoryByteSeconds}
	m.memoryByteSeconds = 0
	m.settled = time.Now()
	m.mu.Unlock()
	used.CPUMs = float64(s.machine.Spent().Microseconds()) / 1000
	used.EgressBytes, used.IngressBytes = s.client.Traffic()
	if used != (usage.Totals{}) {
		s.h.Spent(s.record().Namespace, s.record().ID, used)
	}
}

// Settle brings the meters up to date: a sandbox's, or without a name all of a namespace's.
func (h *Host) Settle(key sandbox.Key) {
	sessions := []*session{h.session(key)}
	if key.Name == "" {
		for _, a := range h.awake() {
			sessions = append(sessions, a.session)
		}
	}
	for _, s := range sessions {
		if s != nil && s.record().Namespace == key.Namespace {
			s.sample()
			s.settle(0)
		}
	}
}

// capped gives a run in an isolate a minute of its namespace's quota at most, since it is charged only when it ends.
func (h *Host) capped(namespace string, job isolates.Job) isolates.Job {
	if limit := int(h.Registry.Policy(namespace).CPUMsPerMinute); limit > 0 {
		job.Run.CPUMs = min(limit, cmp.Or(job.Run.CPUMs, limit))
	}
	return job
}

// tickMeters also puts VMs to sleep whose namespace is far past its quota, since a process in
// the background makes no request that could be refused.
func (h *Host) tickMeters() {
	var due []func()
	limited := map[string]bool{}
	shares := map[string]int64{}
	all := h.awake()
	for _, a := range all {
		record := a.record()
		within := meterEvery
		if a.machine.Running() {
			if _, known := limited[record.Namespace]; !known {
				limited[record.Namespace] = h.Registry.Policy(record.Namespace).CPUMsPerMinute > 0
			}
			shares[record.Namespace] += a.machine.Share()
			if limited[record.Namespace] {
				within = 0
			}
			a.auditChanges()
		}
		a.sample()
		a.settle(within)
		if within == 0 && h.Overdrawn(record.Namespace) {
			due = append(due, func() {
				h.haltBy(record, op.Sleep, halt{why: "cpuMsPerMinute", must: true, only: a.is})
			})
		}
	}
	// Each namespace's guests together weigh the same.
	for _, a := range all {
		if total := shares[a.record().Namespace]; total > 0 {
			a.machine.Weigh(float64(a.machine.Share()) / float64(total))
		}
	}
	h.awaitUpTo(clockTick, due)
}

package service

import (
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement"
)

// A budget fills at a steady rate, and can be overdrawn, since what work costs is known only afterwards.
type budget struct {
	// short is how far it was from full at a time.
	short float64
	at    time.Time
}

// draw returns how far it then is from full.
func (b *budget) draw(amount, perSecond float64, now time.Time) float64 {
	b.short = max(b.short-now.Sub(b.at).Seconds()*perSecond, 0) + amount
	b.at = now
	return b.short
}

// quotas are what namespaces may use of this node in a given time. Only those with limits have budgets.
type quotas struct {
	policy func(namespace string) placement.Policy

	mu            sync.Mutex
	requests, cpu map[string]*budget
}

func budgetOf(all *map[string]*budget, namespace string) *budget {
	if *all == nil {
		*all = map[string]*budget{}
	}
	if (*all)[namespace] == nil {
		(*all)[namespace] = &budget{}
	}
	return (*all)[namespace]
}

// admitRequest lets a second's worth come at once.
func (q *quotas) admitRequest(namespace string) error {
	limit := float64(q.policy(namespace).RequestsPerSecond)
	if limit == 0 {
		return nil
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	b := budgetOf(&q.requests, namespace)
	if b.draw(0, limit, time.Now())+1 > limit {
		return sandbox.Overloaded.Errorf(
			"namespace %q has its limit of %v requests a second; try again, or raise requestsPerSecond",
			namespace,
			limit,
		)
	}
	b.short++
	return nil
}

// spendCPU returns how many minutes' worth the namespace has then used ahead of time.
func (q *quotas) spendCPU(namespace string, ms float64) float64 {
	limit := float64(q.policy(namespace).CPUMsPerMinute)
	if limit == 0 {
		return 0
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	return budgetOf(&q.cpu, namespace).draw(ms, limit/60, time.Now()) / limit
}

func (q *quotas) admitWork(namespace string) error {
	if minutes := q.spendCPU(namespace, 0); minutes > 1 {
		return sandbox.Overloaded.Errorf(
			"namespace %q has used its processor time; try again in %.0f s, or raise cpuMsPerMinute",
			namespace,
			60*(minutes-1)+1,
		)
	}
	return nil
}

// Overdrawn reports whether a namespace has gone on for a minute's worth since its work was first refused.
func (s *Service) Overdrawn(namespace string) bool { return s.quotas.spendCPU(namespace, 0) > 2 }

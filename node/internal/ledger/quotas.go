package ledger

import (
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement"
)

// A budget is a token bucket that can be overdrawn, since the cost of work is known only afterwards.
type budget struct {
	// drawn is how far the budget was from full at the time at.
	drawn float64
	at    time.Time
}

// draw refills the budget for the time that has passed, takes an amount, and returns how far it then is from full.
func (b *budget) draw(amount, perSecond float64) float64 {
	now := time.Now()
	refill := now.Sub(b.at).Seconds() * perSecond
	b.drawn = max(b.drawn-refill, 0) + amount
	b.at = now
	return b.drawn
}

// budgets has an entry for each namespace that has a limit.
type budgets map[string]*budget

func (all budgets) of(namespace string) *budget {
	if all[namespace] == nil {
		all[namespace] = &budget{}
	}
	return all[namespace]
}

// Quotas enforce requestsPerSecond and cpuMsPerMinute on one node.
type Quotas struct {
	policy func(namespace string) placement.Policy

	mu            sync.Mutex
	requests, cpu budgets
}

// NewQuotas reads each namespace's limits from policy whenever it needs them.
func NewQuotas(policy func(namespace string) placement.Policy) *Quotas {
	return &Quotas{policy: policy, requests: budgets{}, cpu: budgets{}}
}

// AdmitRequest counts a request, or refuses it. One second's worth of requests may come at once.
func (q *Quotas) AdmitRequest(namespace string) error {
	limit := float64(q.policy(namespace).RequestsPerSecond)
	if limit == 0 {
		return nil
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	b := q.requests.of(namespace)
	if b.draw(0, limit)+1 > limit {
		return sandbox.Overloaded.Errorf(
			"namespace %q has its limit of %v requests a second; try again, or raise requestsPerSecond",
			namespace, limit)
	}
	b.drawn++
	return nil
}

// spendCPU returns how many minutes' worth of processor time the namespace has now used ahead of time.
func (q *Quotas) spendCPU(namespace string, ms float64) float64 {
	limit := float64(q.policy(namespace).CPUMsPerMinute)
	if limit == 0 {
		return 0
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.cpu.of(namespace).draw(ms, limit/60) / limit
}

// AdmitWork refuses to run code for a namespace that has used more than a minute's worth of processor time.
func (q *Quotas) AdmitWork(namespace string) error {
	minutes := q.spendCPU(namespace, 0)
	if minutes <= 1 {
		return nil
	}
	return sandbox.Overloaded.Errorf(
		"namespace %q has used its processor time; try again in %.0f s, or raise cpuMsPerMinute",
		namespace, 60*(minutes-1)+1)
}

// Overdrawn reports whether a namespace has used another minute's worth since its work was first refused.
func (q *Quotas) Overdrawn(namespace string) bool { return q.spendCPU(namespace, 0) > 2 }

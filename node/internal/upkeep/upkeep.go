// Package upkeep lists the periodic tasks that a node carries out without being asked.
package upkeep

import (
	"context"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/feature/cluster"
	"github.com/sandbar-edge/sandbar/node/internal/feature/reports"
	"github.com/sandbar-edge/sandbar/node/internal/feature/sandboxes"
	"github.com/sandbar-edge/sandbar/node/internal/feature/templates"
	"github.com/sandbar-edge/sandbar/node/internal/ledger/audit"
	"github.com/sandbar-edge/sandbar/node/internal/ledger/handoff"
	"github.com/sandbar-edge/sandbar/node/internal/pipeline"
)

// Config is what the tasks work on.
type Config struct {
	Pipeline      *pipeline.Pipeline
	Logs          handoff.Logs
	DeletedMeters *reports.DeletedMeters
}

// Run runs the tasks until ctx ends.
func Run(ctx context.Context, cfg Config) {
	p := cfg.Pipeline
	var tasks sync.WaitGroup
	defer tasks.Wait()
	every := func(period time.Duration, what string, do func(context.Context) error) {
		tasks.Go(func() {
			for more := true; more; more = sandbox.Await(ctx, period) {
				if err := do(ctx); err != nil && ctx.Err() == nil {
					p.Log.Error("cannot "+what, "error", err)
				}
			}
		})
	}
	tasks.Go(func() { p.Tokens.Enforce(ctx) })
	every(500*time.Millisecond, "save usage", func(context.Context) error { return p.Ledger.Usage.Save() })
	every(10*time.Second, "drop old answers", func(context.Context) error {
		p.ExpireAnswers()
		return nil
	})
	every(time.Second, "delete expired sandboxes", sandboxes.Expirer(p))
	every(250*time.Millisecond, "hand over the audit log and usage", func(ctx context.Context) error {
		return cluster.HandOverLogsIfDrained(ctx, p.Host, cfg.Logs)
	})
	every(time.Second, "drop the usage of deleted sandboxes", func(ctx context.Context) error {
		cfg.DeletedMeters.Drop(ctx, p.Registry.Members, p.Log)
		return nil
	})
	every(5*time.Second, "erase what no template needs", func(ctx context.Context) error {
		templates.CollectGarbage(ctx, p)
		return nil
	})
	// Before the node has its policies, every namespace would seem to have the default retention.
	if p.Registry.Lease.Ready(ctx) == nil {
		every(5*time.Second, "remove expired audit events", auditExpirer(p))
	}
}

// auditExpirer returns a task that removes expired events now and then, and also once a retention may have changed.
func auditExpirer(p *pipeline.Pipeline) func(context.Context) error {
	var lastRun time.Time
	var removedAny bool
	var policiesSeen uint64
	return func(context.Context) (err error) {
		if removedAny { // The removal at the last call has been committed since, so its space can be freed.
			p.Host.Storage.SweepLocal()
			removedAny = false
		}
		policies := p.Registry.Policies.Version()
		if policies == policiesSeen && time.Since(lastRun) < audit.SegmentAge {
			return nil
		}
		lastRun = time.Now()
		policiesSeen = policies
		removedAny, err = p.Ledger.Audit.Expire()
		return err
	}
}

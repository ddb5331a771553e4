package sandboxes

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/host"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/node/internal/pipeline"
)

// deleteIfExpired deletes a sandbox that is asleep, and past its deleteAfter or its deleteAt. The host audits that.
var deleteIfExpired = op.Define(
	op.Traits{Name: "sandbox.expire", Scope: auth.Admin, Frees: true, WhenMissing: op.Succeed},
	op.Steps[op.None, op.None]{
		Audit: func(op.None) op.Audit { return op.Audit{Skip: true} },
		OnHost: func(ctx context.Context, h *host.Host, call *op.Call[op.None, op.None]) error {
			return h.DeleteIfExpired(ctx, call.Key)
		},
	},
)

// Expirer returns a task that acts only on the leader. Each call has the owners delete the next page of sleeping
// sandboxes that have expired. A million sandboxes take 100 calls.
func Expirer(p *pipeline.Pipeline) func(context.Context) error {
	var from sandbox.Key
	return func(ctx context.Context) error {
		page := p.Registry.Sandboxes.Expired(from)
		from = sandbox.Key{}
		if page.Next != nil {
			from = *page.Next
		}
		var all errgroup.Group
		all.SetLimit(128)
		for _, record := range page.Records {
			all.Go(func() error {
				deleteIfExpired.Do(
					ctx,
					p.System(record.Key),
					op.None{},
				) // After a failure, the next pass finds it again.
				return nil
			})
		}
		return all.Wait()
	}
}

// resumeTimeout allows for fetching a saved VM from other nodes.
const resumeTimeout = 10 * time.Minute

// ResumeElsewhere wakes each sandbox that this node lets go while a process keeps it awake, so that the process goes on
// at the next owner. It returns once the host has closed, and every such wake has ended.
func ResumeElsewhere(p *pipeline.Pipeline) {
	var wakes sync.WaitGroup
	defer wakes.Wait()
	for key := range p.Host.Resumable() {
		if len(p.Registry.Members.Nodes()) == 1 {
			continue
		}
		wakes.Go(func() {
			ctx, cancel := context.WithTimeout(p.Registry.Context(), resumeTimeout)
			defer cancel()
			Wake.Do(ctx, p.System(key), op.None{}) // After a failure, the sandbox sleeps until its next request.
		})
	}
}

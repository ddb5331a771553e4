package service

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/audit"
	"github.com/sandbar-edge/sandbar/node/internal/bequest"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// Upkeep does what nobody asks for, until ctx ends.
func (s *Service) Upkeep(ctx context.Context) {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	every := func(period time.Duration, what string, do func() error) {
		tasks.Go(func() {
			for more := true; more; more = sandbox.Await(ctx, period) {
				if err := do(); err != nil && ctx.Err() == nil {
					s.Log.Error("cannot "+what, "error", err)
				}
			}
		})
	}
	tasks.Go(func() { s.Tokens.Enforce(ctx) })
	every(500*time.Millisecond, "save usage", s.Usage.Save)
	every(10*time.Second, "drop old answers", func() error {
		s.answers.Expire(time.Now())
		return nil
	})
	every(time.Second, "delete expired sandboxes", s.expirer(ctx))
	every(250*time.Millisecond, "hand over the audit log and usage", func() error { return s.bequeathIfDrained(ctx) })
	every(time.Second, "drop the usage of deleted sandboxes", func() error {
		s.forgetDeleted(ctx)
		return nil
	})
	every(5*time.Second, "erase what no template needs", func() error { return s.clearLitter(ctx) })
	// Before the node has its policies, every retention would seem to be the default.
	if s.Registry.Ready(ctx) == nil {
		every(5*time.Second, "remove expired audit events", s.auditExpirer())
	}
}

// auditExpirer returns a function that removes expired events now and then, and also once a retention may have changed.
func (s *Service) auditExpirer() func() error {
	var last time.Time
	var removedAny bool
	var policiesSeen uint64
	return func() error {
		if removedAny { // at the last call, and that has been committed since
			s.host.Storage.SweepLocal()
			removedAny = false
		}
		policies := s.Registry.PolicyChanges()
		if policies == policiesSeen && time.Since(last) < audit.SegmentAge {
			return nil
		}
		last = time.Now()
		policiesSeen = policies
		var err error
		removedAny, err = s.Audit.Expire()
		return err
	}
}

// expirer returns a function that, on the leader, has the owners delete the next page of
// sleeping sandboxes that are past deleteAfter. A million take 100 calls.
func (s *Service) expirer(ctx context.Context) func() error {
	var from sandbox.Key
	return func() error {
		page := s.Registry.Expired(from)
		from = (sandbox.Key{})
		if page.Next != nil {
			from = *page.Next
		}
		var all errgroup.Group
		all.SetLimit(128)
		for _, record := range page.Records {
			all.Go(func() error {
				// One that cannot be reached now is found again on the next pass.
				s.router.Do(ctx, op.Request{Kind: op.Delete, Key: record.Key, IfExpired: true}, nil, nil)
				return nil
			})
		}
		return all.Wait()
	}
}

// bequeathIfDrained hands the logs over once for each drain, when the last sandbox has gone.
// If no node may take them, the drain ends without.
func (s *Service) bequeathIfDrained(ctx context.Context) error {
	if self := s.Registry.Node(
		s.Registry.Self().ID,
	); !self.Draining || self.Bequeathed || !s.Registry.Valid() ||
		s.host.Awake() > 0 {
		return nil
	}
	err := s.Logs.Bequeath(ctx)
	if errors.Is(err, bequest.ErrNoHeir) {
		s.Log.Warn("the audit log and usage stay on this node alone", "reason", err)
	} else if err != nil {
		time.Sleep(time.Second)
		return err
	}
	return s.Registry.Bequeathed(ctx)
}

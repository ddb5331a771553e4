package placement

import (
	"context"
	"maps"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

const (
	// revokeAfter allows for clocks that run 3% apart.
	revokeAfter = leaseTerm + 100*time.Millisecond
	// leaderGrace is how long a new leader, or a leader that was stalled, waits before it revokes any lease. The other
	// nodes need that time to find the leader and renew.
	leaderGrace = 2 * time.Second
	revokeTick  = 125 * time.Millisecond
	// replaceVoterAfter is longer than a restart takes.
	replaceVoterAfter = 30 * time.Second
)

func (ld *leaderRole) serveRenewal(_ context.Context, _ string, c state.Command) (renewal, error) {
	outcomes, err := ld.group.Submit(c)
	if err != nil {
		return renewal{}, err
	}
	voters, _ := ld.group.Servers()
	return renewal{outcomes[0], voters}, nil
}

// revokeLapsed records when this node first sees each renewal, which is later than the holder asked for it. While this
// node leads, it revokes the leases that have certainly lapsed. Followers keep the same record, so that a new leader
// need not time every lease from the start.
func (ld *leaderRole) revokeLapsed() {
	type sighting struct {
		renewal uint64
		at      time.Time
	}
	seen := map[string]sighting{}
	healthySince := time.Now()
	last := time.Now()
	term := uint64(0)
	sandbox.Every(ld.ctx, revokeTick, func() {
		var lapsed []state.Command
		ld.group.Read(func(s *state.State) {
			maps.DeleteFunc(seen, func(id string, _ sighting) bool { return s.Renewals[id] == 0 })
			for id, renewal := range s.Renewals {
				if seen[id].renewal != renewal {
					seen[id] = sighting{renewal, time.Now()}
				} else if time.Since(seen[id].at) > revokeAfter {
					lapsed = append(
						lapsed,
						state.Command{End: &state.Lease{Node: id, Session: s.Nodes[id].Session, Renewal: renewal}},
					)
				}
			}
		})
		// If this node was paused, or its own renewals are late, the fault may be here. The grace period then starts
		// again.
		if !ld.group.Leads() || term != ld.group.CurrentTerm() || time.Since(last) > renewEvery ||
			ld.lease.missed.Load() > 2 {
			healthySince, term = time.Now(), ld.group.CurrentTerm()
		}
		if len(lapsed) > 0 && time.Since(healthySince) > leaderGrace {
			for _, c := range lapsed {
				ld.cfg.Log.Warn("revoking a lease that has lapsed", "node", c.End.Node)
			}
			ld.group.Submit(lapsed...)
		}
		last = time.Now()
	})
}

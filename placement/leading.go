package placement

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/plan"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

const (
	// revokeAfter allows for clocks that run 3% apart.
	revokeAfter = leaseTerm + 100*time.Millisecond
	// leaderGrace gives nodes time to find a new leader, or to catch up with one
	// that was itself stalled, before it holds their silence against them.
	leaderGrace = 2 * time.Second
	revokeTick  = 125 * time.Millisecond
	// replaceVoterAfter is longer than a restart takes.
	replaceVoterAfter = 30 * time.Second
)

var appliedIndex = mesh.Method[struct{}, uint64]{Name: "applied", Lane: mesh.Control}

// leading is what a leader has heard from each node, by ID.
type leading struct {
	mu       sync.Mutex
	versions map[string]uint64
	followed signal
}

func (l *leading) follows(id string, version uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.versions == nil {
		l.versions = map[string]uint64{}
	}
	l.versions[id] = version
	l.followed.fire()
}

func (l *leading) version(id string) uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.versions[id]
}

func (l *leading) nextFollower() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.followed.next()
}

func (r *Registry) serveRenewal(_ context.Context, _ string, c state.Command) (renewal, error) {
	outcomes, err := r.group.Submit(c)
	if err != nil {
		return renewal{}, err
	}
	voters, _ := r.group.Servers()
	return renewal{outcomes[0], voters}, nil
}

// revokeLapsed notes when this node first saw each renewal, which is after its
// holder asked for it. While it leads, it revokes those that have certainly lapsed.
// Followers take notes too, so that a new leader need not start from nothing.
func (r *Registry) revokeLapsed() {
	type sighting struct {
		renewal uint64
		at      time.Time
	}
	seen := map[string]sighting{}
	steady := time.Now()
	last := time.Now()
	term := uint64(0)
	sandbox.Every(r.ctx, revokeTick, func() {
		var lapsed []state.Command
		r.group.Read(func(s *state.State) {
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
		// A leader whose own renewals are late is in no state to judge.
		if !r.group.Leads() || term != r.group.CurrentTerm() || time.Since(last) > renewEvery ||
			r.lease.missed.Load() > 2 {
			steady, term = time.Now(), r.group.CurrentTerm()
		}
		if len(lapsed) > 0 && time.Since(steady) > leaderGrace {
			for _, c := range lapsed {
				r.cfg.Log.Warn("revoking a lease that has lapsed", "node", c.End.Node)
			}
			r.group.Submit(lapsed...)
		}
		last = time.Now()
	})
}

// ledNodes returns the nodes as a leader has them, or nil if this node does not lead
// or has yet to apply its own lease.
func (r *Registry) ledNodes() (nodes plan.Nodes) {
	if lease, _ := r.currentLease(); r.group.Leads() && r.Valid() {
		r.group.Read(func(s *state.State) {
			if s.Nodes[lease.Node].Session == lease.Session {
				nodes = maps.Clone(s.Nodes)
			}
		})
	}
	return nodes
}

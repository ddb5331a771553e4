package plan

import (
	"cmp"
	"slices"
	"time"

	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// A Step is the next change to Raft's members. At most one field is set.
type Step struct {
	// Add is a node that should catch up as a learner, and then become a voter.
	Add    string
	Remove string
	// HandOver says that the leader should pass the leadership to another voter.
	HandOver bool
}

// Voters returns the next step towards the ideal set of voters: one, three or five nodes, spread over the regions, none
// of which is draining or has been down since before the given time. A new voter is always added before the voter that
// it replaces is removed.
func (ns Nodes) Voters(voters, learners []string, leader string, before time.Time) Step {
	for _, id := range slices.Concat(voters, learners) {
		if ns[id].ID == "" {
			return Step{Remove: id}
		}
	}
	unfit := func(n state.Node) bool { return n.Draining || downSince(n, before) }
	// Two voters would survive no more failures than one, so the target is always odd.
	target := 1
	if fit := ns.where(func(n state.Node) bool { return !unfit(n) }); len(fit) >= 5 {
		target = 5
	} else if len(ns) >= 3 {
		target = 3
	}
	counts := ns.regions(voters)
	worst := slices.MaxFunc(voters, func(a, b string) int {
		return cmp.Or(
			order(unfit(ns[a]), unfit(ns[b])),
			order(!ns[a].Live, !ns[b].Live),
			cmp.Compare(counts[ns[a].Region], counts[ns[b].Region]),
			order(a != leader, b != leader),
		)
	})
	if len(voters) > target {
		if worst == leader {
			return Step{HandOver: true}
		}
		return Step{Remove: worst}
	}

	var step Step
	if spare := ns.where(func(n state.Node) bool {
		return n.Serving() && !slices.Contains(voters, n.ID)
	}); len(spare) > 0 {
		best := slices.MinFunc(spare, func(a, b state.Node) int {
			return cmp.Or(
				cmp.Compare(counts[a.Region], counts[b.Region]),
				order(!slices.Contains(learners, a.ID), !slices.Contains(learners, b.ID)),
			)
		})
		// The set grows only if it can reach an odd size.
		grows := len(voters) < target && (len(voters)%2 == 0 || len(spare) >= 2)
		if grows || len(voters) == target && (unfit(ns[worst]) || counts[best.Region]+1 < counts[ns[worst].Region]) {
			step.Add = best.ID
		}
	}
	for _, id := range learners {
		if id != step.Add {
			return Step{Remove: id}
		}
	}
	step.HandOver = step.Add == "" && !ns[leader].Serving() && slices.ContainsFunc(voters, func(id string) bool {
		return ns[id].Serving()
	})
	return step
}

// order compares two booleans, with false before true.
func order(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

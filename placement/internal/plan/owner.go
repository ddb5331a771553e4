package plan

import (
	"cmp"
	"slices"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// A Hint is what gossip says of a node.
type Hint struct {
	Answers, Full, Closed bool
	// Load is comparable between nodes: the lower, the more room.
	Load      float64
	RoundTrip time.Duration
}

// A Want is a sandbox in need of an owner.
type Want struct {
	Spec     sandbox.Spec
	Replicas sandbox.Replicas // if it has them
	// Driver last ran its VM, if any has. Linux says that the node must be able to start that.
	Driver string
	Linux  bool
	// Near is the region to prefer if the spec's has no room.
	Near string
	// New says that a node whose disk is nearly full may refuse it.
	New bool
}

// Owner chooses a node: by jurisdiction and tier, which bind; then, as far as that
// leaves any, one with room, that can resume its VM, in the nearest region, that has the files; and then
// the less loaded of two.
func (ns Nodes) Owner(w Want, hint func(id string) Hint) (state.Node, error) {
	fit := ns.where(func(n state.Node) bool {
		return n.Fits(w.Spec, w.Replicas.Bucket) && (!w.Linux || n.Boots(w.Spec, w.Driver))
	})
	left := filter(fit, state.Node.Serving)
	switch jurisdiction := w.Spec.Jurisdiction; {
	case len(left) > 0:
	case len(fit) > 0 || len(ns) == 0:
		return state.Node{}, sandbox.Unavailable.Errorf(
			`no node that may run the sandbox is serving; "sandbar cluster" shows why`,
		)
	case len(ns.where(func(n state.Node) bool { return n.Within(jurisdiction) })) == 0:
		return state.Node{}, sandbox.Unplaceable.Errorf(
			"no node is in jurisdiction %q; start one with --jurisdiction, or leave it out",
			jurisdiction,
		)
	case w.Replicas.Bucket != "" && !w.Linux:
		return state.Node{}, sandbox.Unplaceable.Errorf(
			"the sandbox's files are in %s, and no node that may run it has that --bucket",
			w.Replicas.Bucket,
		)
	default:
		return state.Node{}, state.NoTier(w.Spec)
	}

	prefer := func(better func(state.Node) bool) bool {
		if !slices.ContainsFunc(left, better) {
			return false
		}
		left = filter(left, better)
		return true
	}
	in := func(region string) bool { return prefer(func(n state.Node) bool { return n.Region == region }) }
	if !prefer(func(n state.Node) bool { return !hint(n.ID).Closed }) && w.New {
		return state.Node{}, sandbox.DiskFull.Errorf(
			"every node that could take a new sandbox is nearly out of disk; " +
				"existing ones go on. Delete sandboxes, or add space or a node",
		)
	}
	prefer(func(n state.Node) bool { return !hint(n.ID).Full })
	prefer(func(n state.Node) bool { return hint(n.ID).Answers })
	if w.Driver != "" && !prefer(func(n state.Node) bool { return n.Has(sandbox.HasDriver(w.Driver)) }) {
		prefer(func(n state.Node) bool { return n.Boots(w.Spec, w.Driver) })
	}
	if w.Spec.Template == "docker" { // whose containers have no bridge under gVisor
		prefer(func(n state.Node) bool { return n.Has(sandbox.HasKernel) && n.Boots(w.Spec, w.Driver) })
	}
	if !in(w.Spec.Region) && !in(w.Near) {
		distance := func(n state.Node) time.Duration { return cmp.Or(hint(n.ID).RoundTrip, time.Hour) }
		in(slices.MinFunc(left, func(a, b state.Node) int { return cmp.Compare(distance(a), distance(b)) }).Region)
	}
	prefer(func(n state.Node) bool { return slices.Contains(w.Replicas.Nodes, n.ID) })
	if len(left) > 1 && hint(left[1].ID).Load < hint(left[0].ID).Load {
		return left[1], nil
	}
	return left[0], nil
}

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
	// Load can be compared between nodes. A lower value means more room.
	Load      float64
	RoundTrip time.Duration
}

// A Want describes a sandbox that needs an owner.
type Want struct {
	Spec     sandbox.Spec
	Replicas sandbox.Replicas // empty for a new sandbox
	// Driver is the driver that last ran the sandbox's VM, if any has. Linux says that the owner must be able to start
	// the VM.
	Driver string
	Linux  bool
	// Near is the region to prefer if the spec names none, or if that region has no room.
	Near string
	// New says that the sandbox is being created, so a node whose disk is nearly full may refuse it.
	New bool
}

// Owner chooses the node that should own a sandbox. The node must be serving, in the right jurisdiction, and able to
// run the sandbox's tier. Each of these preferences then narrows the choice, unless it would leave no node:
//
//   - The node has room, and answers gossip.
//   - The node can resume the sandbox's VM.
//   - The node is in the wanted region, or else in the nearest.
//   - The node is a replica of the sandbox's files.
//
// Finally Owner takes the less loaded of two random candidates.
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
	if w.Spec.Template == "docker" {
		// Docker's containers have no bridge network under gVisor.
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

package plan

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// Copies is how many replicas a store has, if the cluster has that many nodes.
const Copies = 3

// Replicas returns the replicas that a store should have, and whether they differ from its present replicas. It
// replaces nodes that are draining, or that have been down since before the given time. It never gives up a replica
// unless another node can take its place.
//
// The stalled argument says that a commit is waiting. If it is true and all the live replicas are in one region,
// Replicas clears Spread. Two copies in that region are then enough for a commit, until the other replicas are back.
func (ns Nodes) Replicas(has sandbox.Replicas, before time.Time, stalled bool) (_ sandbox.Replicas, changed bool) {
	if has.Bucket != "" {
		return has, false
	}
	known := filter(has.Nodes, func(id string) bool { return ns[id].ID != "" })
	ids := filter(known, func(id string) bool { return !ns[id].Draining && !downSince(ns[id], before) })
	best := func(may func(state.Node) bool) string { return ns.spare(has.Jurisdiction, ids, may) }
	fill := func(upTo int, may func(state.Node) bool) {
		for len(ids) < upTo {
			id := best(may)
			if id == "" {
				return
			}
			ids = append(ids, id)
		}
	}
	fill(Copies, state.Node.Serving)
	if counts := ns.regions(ids); len(counts) < len(ids) {
		id := best(state.Node.Serving)
		for i, crowded := range slices.Backward(ids) {
			if id != "" && counts[ns[id].Region] == 0 && counts[ns[crowded].Region] > 1 {
				ids[i] = id
				break
			}
		}
	}
	fill(Copies, func(n state.Node) bool { return slices.Contains(known, n.ID) })
	// Only a node that is alone in its cluster keeps a single copy. A node whose peers are down waits for them.
	fill(2, func(n state.Node) bool { return n.Live })
	fill(2, func(state.Node) bool { return true })
	if len(ids) == 0 {
		return has, false
	}

	want := has
	want.Nodes = slices.Sorted(slices.Values(ids))
	up := filter(ids, func(id string) bool { return ns[id].Live })
	want.Spread = len(ns.regions(up)) > 1 || len(ns.regions(ids)) > 1 && has.Spread && !stalled
	return want, want.Spread != has.Spread || !slices.Equal(want.Nodes, has.Nodes)
}

// First returns the replicas of a new store. The owner is one of them, unless it keeps its chunks in a bucket.
func (ns Nodes) First(owner state.Node, jurisdiction string) sandbox.Replicas {
	r := sandbox.Replicas{Jurisdiction: jurisdiction, Bucket: owner.Bucket}
	if owner.Bucket == "" {
		r.Nodes = []string{owner.ID}
		r, _ = ns.Replicas(r, time.Time{}, false)
	}
	return r
}

// spare picks a random node that is not in among, from the regions where among has the fewest nodes. It returns "" if
// no node qualifies.
func (ns Nodes) spare(jurisdiction string, among []string, may func(state.Node) bool) (chosen string) {
	counts := ns.regions(among)
	fewest := len(among)
	equals := 0
	for id, n := range ns {
		if count := counts[n.Region]; count <= fewest && n.Within(jurisdiction) && may(n) &&
			!slices.Contains(among, id) {
			if count < fewest {
				fewest, equals = count, 0
			}
			equals++
			if rand.N(equals) == 0 {
				chosen = id
			}
		}
	}
	return chosen
}

// CompleteCopies counts the complete copies of a store on live nodes.
func (ns Nodes) CompleteCopies(r sandbox.Replicas) int {
	return r.Copies(func(id string) bool { return ns[id].Live })
}

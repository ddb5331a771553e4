// Package plan decides which node should own a sandbox (Owner), which nodes should replicate a store (Replicas) and
// which should vote in Raft (Voters). It does no I/O and reads no clock. Package placement carries the decisions out.
package plan

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// Nodes are the cluster's members, by ID.
type Nodes map[string]state.Node

// where returns the nodes for which keep is true, in random order.
func (ns Nodes) where(keep func(state.Node) bool) (found []state.Node) {
	for _, n := range ns {
		if keep(n) {
			found = append(found, n)
		}
	}
	rand.Shuffle(len(found), func(i, j int) { found[i], found[j] = found[j], found[i] })
	return found
}

// regions counts the given nodes in each region.
func (ns Nodes) regions(ids []string) map[string]int {
	counts := map[string]int{}
	for _, id := range ids {
		counts[ns[id].Region]++
	}
	return counts
}

func filter[T any](all []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return !keep(item) })
}

// downSince reports whether a node has been without a lease since before the given time.
func downSince(n state.Node, before time.Time) bool { return !n.Live && n.EndedAt.Before(before) }

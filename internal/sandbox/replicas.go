package sandbox

import "slices"

// Replicas says where the chunks of a store are kept. It names nodes by their IDs.
type Replicas struct {
	// Version rises when Nodes or Spread changes. A commit names the version for which it replicated its chunks.
	Version      uint64 `json:"version"`
	Jurisdiction string `json:"jurisdiction,omitempty"`
	// Bucket, if set, holds the chunks in place of nodes.
	Bucket string   `json:"bucket,omitempty"`
	Nodes  []string `json:"nodes,omitempty"`
	// Spread says that the two copies of a commit must be in different regions.
	Spread bool `json:"spread,omitempty"`
	// Behind lists the Nodes that may lack chunks. Former lists earlier replicas, which keep their chunks until no node
	// is behind or unchecked.
	Behind []string `json:"behind,omitempty"`
	Former []string `json:"former,omitempty"`
	// Unchecked lists the Nodes to which an owner was sending chunks when that owner was lost. Each of them may lack
	// some chunks, but no chunk is missing from two of them.
	Unchecked []string `json:"unchecked,omitempty"`
}

// Copies returns how many complete copies are known to exist on the nodes for which among is true.
func (r Replicas) Copies(among func(id string) bool) int {
	whole, unchecked := 0, 0
	for _, id := range r.Nodes {
		switch {
		case !among(id) || slices.Contains(r.Behind, id):
		case slices.Contains(r.Unchecked, id):
			unchecked++
		default:
			whole++
		}
	}
	return whole + max(unchecked-1, 0)
}

// Enough reports whether a chunk may be committed once it is on the nodes for which has is true. That takes two
// replicas, which must be in different regions if Spread is set. A store with one replica needs only that replica.
func (r Replicas) Enough(has func(id string) bool, regionOf func(id string) string) bool {
	first := ""
	for _, id := range r.Nodes {
		switch {
		case !has(id):
		case len(r.Nodes) == 1 || first != "" && (!r.Spread || regionOf(id) != regionOf(first)):
			return true
		case first == "":
			first = id
		}
	}
	return false
}

// Keeps reports whether a node must hold on to the store's chunks.
func (r Replicas) Keeps(id string) bool {
	return slices.Contains(r.Nodes, id) || slices.Contains(r.Former, id)
}

// A Survey describes a store at one point of the Raft log, which AsOf names. If the store no longer exists, only AsOf
// is set.
type Survey struct {
	AsOf      uint64   `json:"asOf"`
	Replicas  Replicas `json:"replicas"`
	Namespace string   `json:"namespace,omitempty"`
	// Roots are the heads and snapshots of the store's sandboxes. Owners are the nodes that may commit more roots.
	Roots  []Hash   `json:"roots,omitempty"`
	Owners []string `json:"owners,omitempty"`
}

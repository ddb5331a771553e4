package sandbox

import "slices"

// Replicas says where the chunks of a store rest. Nodes are given by ID.
type Replicas struct {
	// Version rises when the rule for a commit changes. A commit names the one that it met.
	Version      uint64 `json:"version"`
	Jurisdiction string `json:"jurisdiction,omitempty"`
	// Bucket, if set, holds the chunks in place of nodes.
	Bucket string   `json:"bucket,omitempty"`
	Nodes  []string `json:"nodes,omitempty"`
	// Spread says that the two copies of a commit must be in different regions.
	Spread bool `json:"spread,omitempty"`
	// Behind are those of Nodes that may lack chunks. Former are earlier replicas,
	// which keep theirs until none is behind.
	Behind []string `json:"behind,omitempty"`
	Former []string `json:"former,omitempty"`
	// Unchecked are those of Nodes that an owner was sending chunks to when it was lost.
	// Any one of them may lack some, but no two lack the same.
	Unchecked []string `json:"unchecked,omitempty"`
}

// Copies returns how many whole copies some of the nodes are known to make between them.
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

// Enough reports whether a chunk is synced once the given nodes have it.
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

// A Survey is a store at one moment of the cluster's log. One that is gone has
// only AsOf.
type Survey struct {
	AsOf      uint64   `json:"asOf"`
	Replicas  Replicas `json:"replicas"`
	Namespace string   `json:"namespace,omitempty"`
	// Roots are the heads and snapshots of its sandboxes, and Owners the nodes
	// that may add more.
	Roots  []Hash   `json:"roots,omitempty"`
	Owners []string `json:"owners,omitempty"`
}

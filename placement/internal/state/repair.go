package state

import (
	"slices"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// onlyOn counts the stores that would have no known complete copy without the given node. Former replicas do not count,
// because they have missed commits.
func (s *State) onlyOn(node string) (stores int) {
	for _, set := range s.sets {
		if set.Keeps(node) && set.Copies(func(id string) bool { return id != node && !s.Removed[id] }) == 0 {
			stores += set.stores
		}
	}
	return stores
}

// markUnchecked makes the other replicas check their copies of every store that was awake on a lost node. The lost node
// may have known that a replica was behind, and not yet have reported it.
func (s *State) markUnchecked(node string) {
	for id := range s.Awake[node] {
		st := s.store(id)
		if st == nil || len(st.set.Nodes) < 3 {
			// With two replicas, a commit waits for both, so neither can be behind.
			continue
		}
		r := st.replicas()
		others := without(r.Nodes, func(id string) bool { return id == node })
		for _, other := range others {
			s.requestSweep(other, id)
		}
		r.Unchecked = slices.Concat(r.Unchecked, others)
		s.putReplicas(st, r)
	}
	delete(s.Awake, node)
}

// SetReplicas gives a store other replicas. It has no effect unless the store's replicas are still at Version.
type SetReplicas struct {
	Store   string   `json:"store"`
	Version uint64   `json:"version"`
	Nodes   []string `json:"nodes"`
	Spread  bool     `json:"spread,omitempty"`
}

// A Report says that one node's copy of a store is behind, or has been swept. After a sweep, AsOf is the clock of the
// survey that the sweep was based on.
type Report struct {
	Store string `json:"store"`
	Node  string `json:"node"`
	AsOf  uint64 `json:"asOf,omitempty"`
}

func (s *State) setReplicas(c SetReplicas) {
	st := s.store(c.Store)
	if st == nil || st.version != c.Version || len(c.Nodes) == 0 {
		return
	}
	// A new replica of an empty store is not behind. Every later commit names the new version, and so reaches it.
	r := st.replicas()
	empty := len(s.Survey(st.id).Roots) == 0
	staying := func(id string) bool { return slices.Contains(c.Nodes, id) }
	leaving := func(id string) bool { return !staying(id) }
	r.Behind, r.Unchecked = without(r.Behind, leaving), without(r.Unchecked, leaving)
	for _, id := range c.Nodes {
		if !empty && !slices.Contains(r.Nodes, id) {
			r.Behind = append(r.Behind, id)
		}
	}
	for _, id := range r.Behind {
		s.requestSweep(id, st.id)
	}
	r.Former = without(slices.Concat(r.Former, r.Nodes), func(id string) bool { return staying(id) || s.Removed[id] })
	r.Nodes = c.Nodes
	r.Spread = c.Spread
	r.Version++
	s.putReplicas(st, r)
}

// putReplicas stores a store's replicas. It drops the former replicas once no node needs to copy from them.
func (s *State) putReplicas(st *store, r sandbox.Replicas) {
	if len(r.Behind)+len(r.Unchecked) == 0 {
		for _, id := range r.Former {
			s.requestSweep(id, st.id)
		}
		r.Former = nil
	}
	s.ReplicaChanges++
	s.putStore(store{st.id, st.first, storeReplicas{s.intern(r), r.Version}})
}

func (s *State) behind(c Report) {
	if st := s.store(c.Store); st != nil && slices.Contains(st.set.Nodes, c.Node) {
		s.requestSweep(c.Node, st.id)
		if !slices.Contains(st.set.Behind, c.Node) {
			r := st.replicas()
			r.Behind = append(slices.Clone(r.Behind), c.Node)
			s.putReplicas(st, r)
		}
	}
}

func (s *State) requestSweep(who, store string) {
	if s.Removed[who] {
		return
	}
	if s.PendingSweeps[who] == nil {
		s.PendingSweeps[who] = map[string]uint64{}
	}
	s.PendingSweeps[who][store] = s.Clock
}

// requestSweeps asks every node or bucket that holds a store's chunks to sweep the store, because a root is gone.
func (s *State) requestSweeps(st *store) {
	for _, who := range slices.Concat(st.set.Nodes, st.set.Former) {
		s.requestSweep(who, st.id)
	}
	if st.set.Bucket != "" {
		s.requestSweep(st.set.Bucket, st.id)
	}
}

func (s *State) swept(c Report) {
	if since, due := s.PendingSweeps[c.Node][c.Store]; !due || since > c.AsOf {
		return
	}
	delete(s.PendingSweeps[c.Node], c.Store)
	if len(s.PendingSweeps[c.Node]) == 0 {
		delete(s.PendingSweeps, c.Node)
	}
	if st := s.store(c.Store); st != nil && slices.Contains(slices.Concat(st.set.Behind, st.set.Unchecked), c.Node) {
		r := st.replicas()
		reporter := func(id string) bool { return id == c.Node }
		r.Behind, r.Unchecked = without(r.Behind, reporter), without(r.Unchecked, reporter)
		s.putReplicas(st, r)
	}
}

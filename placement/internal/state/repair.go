package state

import (
	"slices"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// onlyOn counts the stores of which the other nodes are not known to have a whole copy.
// Former replicas have missed commits, so they are not counted on.
func (s *State) onlyOn(node string) (stores int) {
	for _, set := range s.sets {
		if set.Keeps(node) && set.Copies(func(id string) bool { return id != node && !s.Removed[id] }) == 0 {
			stores += set.stores
		}
	}
	return stores
}

// doubt has the replicas of all that a lost node had awake check themselves. It may have
// known that one was behind, and not yet have said so.
func (s *State) doubt(node string) {
	for id := range s.Awake[node] {
		st := s.store(id)
		if st == nil || len(st.set.Nodes) < 3 { // of two, each has every commit
			continue
		}
		r := st.replicas()
		others := without(r.Nodes, func(id string) bool { return id == node })
		for _, other := range others {
			s.addChore(other, id)
		}
		r.Unchecked = slices.Concat(r.Unchecked, others)
		s.setReplicas(st, r)
	}
	delete(s.Awake, node)
}

// Reseat gives a store other replicas, if it still has those of Version.
type Reseat struct {
	Store   string   `json:"store"`
	Version uint64   `json:"version"`
	Nodes   []string `json:"nodes"`
	Spread  bool     `json:"spread,omitempty"`
}

// A Report is about one node's copy of a store. AsOf is the clock of the survey
// that a finished chore went by.
type Report struct {
	Store string `json:"store"`
	Node  string `json:"node"`
	AsOf  uint64 `json:"asOf,omitempty"`
}

func (s *State) reseat(c Reseat) {
	st := s.store(c.Store)
	if st == nil || st.version != c.Version || len(c.Nodes) == 0 {
		return
	}
	// Commits name the version, so a store that is empty now has nothing to copy.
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
		s.addChore(id, st.id)
	}
	r.Former = without(slices.Concat(r.Former, r.Nodes), func(id string) bool { return staying(id) || s.Removed[id] })
	r.Nodes = c.Nodes
	r.Spread = c.Spread
	r.Version++
	s.setReplicas(st, r)
}

// setReplicas lets the former replicas go once nobody needs to copy from them.
func (s *State) setReplicas(st *store, r sandbox.Replicas) {
	if len(r.Behind)+len(r.Unchecked) == 0 {
		for _, id := range r.Former {
			s.addChore(id, st.id)
		}
		r.Former = nil
	}
	s.Reseats++
	s.putStore(store{st.id, st.first, seating{s.intern(r), r.Version}})
}

func (s *State) behind(c Report) {
	if st := s.store(c.Store); st != nil && slices.Contains(st.set.Nodes, c.Node) {
		s.addChore(c.Node, st.id)
		if !slices.Contains(st.set.Behind, c.Node) {
			r := st.replicas()
			r.Behind = append(slices.Clone(r.Behind), c.Node)
			s.setReplicas(st, r)
		}
	}
}

func (s *State) addChore(who, store string) {
	if s.Removed[who] {
		return
	}
	if s.Chores[who] == nil {
		s.Chores[who] = map[string]uint64{}
	}
	s.Chores[who][store] = s.Clock
}

// erase asks whoever holds a store's chunks to sweep it, since a root is gone.
func (s *State) erase(st *store) {
	for _, who := range slices.Concat(st.set.Nodes, st.set.Former) {
		s.addChore(who, st.id)
	}
	if st.set.Bucket != "" {
		s.addChore(st.set.Bucket, st.id)
	}
}

func (s *State) done(c Report) {
	if since, due := s.Chores[c.Node][c.Store]; !due || since > c.AsOf {
		return
	}
	delete(s.Chores[c.Node], c.Store)
	if len(s.Chores[c.Node]) == 0 {
		delete(s.Chores, c.Node)
	}
	if st := s.store(c.Store); st != nil && slices.Contains(slices.Concat(st.set.Behind, st.set.Unchecked), c.Node) {
		r := st.replicas()
		reporter := func(id string) bool { return id == c.Node }
		r.Behind, r.Unchecked = without(r.Behind, reporter), without(r.Unchecked, reporter)
		s.setReplicas(st, r)
	}
}

package state

import (
	"fmt"
	"maps"
	"slices"
	"unique"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A store is the chunks of one family of forks. Like a row, it is replaced and
// never changed, but for its family, which is derived.
type store struct {
	id      string
	set     *set
	version uint64
	family  *family
}

// A set is the Replicas, but for their Version, that many stores share.
type set struct {
	sandbox.Replicas
	name   string
	stores int
}

// A family names a store's sandboxes. Most have one.
type family struct {
	namespace unique.Handle[string]
	first     string
	others    map[string]struct{}
}

func (f *family) add(name string, namespace unique.Handle[string]) {
	if f.namespace = namespace; f.first == "" {
		f.first = name
		return
	} else if f.others == nil {
		f.others = map[string]struct{}{}
	}
	f.others[name] = struct{}{}
}

func (f *family) remove(name string) (empty bool) {
	if delete(f.others, name); f.first == name {
		f.first = ""
	}
	return f.first == "" && len(f.others) == 0
}

func (s *State) members(st *store) (rows []*row) {
	for _, name := range append(slices.Collect(maps.Keys(st.family.others)), st.family.first) {
		if r, ok := s.rows.Get(&row{namespace: st.family.namespace, name: name}); ok {
			rows = append(rows, r)
		}
	}
	return rows
}

func (st *store) replicas() sandbox.Replicas {
	r := st.set.Replicas
	r.Version = st.version
	return r
}

func (s *State) store(id string) *store {
	st, _ := s.stores.Get(&store{id: id})
	return st
}

func (s *State) intern(r sandbox.Replicas) *set {
	r.Version = 0
	r.Nodes, r.Behind, r.Former, r.Unchecked = sorted(r.Nodes), sorted(r.Behind), sorted(r.Former), sorted(r.Unchecked)
	name := fmt.Sprintf("%q %q %v %q %q %q %q", r.Jurisdiction, r.Bucket, r.Spread, r.Nodes, r.Behind, r.Former, r.Unchecked)
	if s.sets[name] == nil {
		s.sets[name] = &set{Replicas: r, name: name}
	}
	return s.sets[name]
}

func sorted(ids []string) []string { return slices.Compact(slices.Sorted(slices.Values(ids))) }

func without(ids []string, drop func(id string) bool) []string {
	return slices.DeleteFunc(slices.Clone(ids), drop)
}

func (s *State) putStore(st store) {
	st.set.stores++
	if was, replaced := s.stores.ReplaceOrInsert(&st); replaced {
		s.leaveSet(was.set)
	}
}

func (s *State) dropStore(st *store) {
	s.stores.Delete(st)
	s.leaveSet(st.set)
}

func (s *State) leaveSet(set *set) {
	if set.stores--; set.stores == 0 {
		delete(s.sets, set.name)
	}
}

// A Group is the stores that have the same replicas.
type Group struct {
	Replicas sandbox.Replicas `json:"replicas"`
	Stores   int              `json:"stores"`
}

// Groups returns them all, in no order. There can be one for each three nodes.
func (s *State) Groups() (groups []Group) {
	groups = make([]Group, 0, len(s.sets))
	for _, set := range s.sets {
		groups = append(groups, Group{set.Replicas, set.stores})
	}
	return groups
}

// Stores calls each for the stores from an ID on, up to maxScan of them. It returns
// where to go on from, which is empty at the end.
func (s *State) Stores(from string, each func(id string, r sandbox.Replicas) bool) (next string) {
	scanned, more := 0, true
	s.stores.AscendGreaterOrEqual(&store{id: from}, func(st *store) bool {
		if scanned++; scanned > maxScan || !more {
			next = st.id
			return false
		}
		more = each(st.id, st.replicas())
		return true
	})
	return next
}

// Survey returns what keeps a store's chunks alive.
func (s *State) Survey(id string) sandbox.Survey {
	survey, st := sandbox.Survey{AsOf: s.Clock}, s.store(id)
	if st == nil {
		return survey
	}
	survey.Replicas = st.replicas()
	roots := map[sandbox.Hash]struct{}{}
	for _, stored := range s.members(st) {
		r := s.current(stored)
		roots[r.head.Root] = struct{}{}
		for _, saved := range r.saved() {
			roots[saved.Root] = struct{}{}
		}
		if r.since != 0 && !slices.Contains(survey.Owners, r.owner.Value()) {
			survey.Owners = append(survey.Owners, r.owner.Value())
		}
	}
	delete(roots, sandbox.Hash{})
	survey.Roots = slices.Collect(maps.Keys(roots))
	return survey
}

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
	r, empty := st.replicas(), len(s.Survey(st.id).Roots) == 0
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
	r.Nodes, r.Spread = c.Nodes, c.Spread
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
	s.putStore(store{id: st.id, set: s.intern(r), version: r.Version, family: st.family})
}

func (s *State) behind(c Report) {
	if st := s.store(c.Store); st != nil && slices.Contains(st.set.Nodes, c.Node) {
		if s.addChore(c.Node, st.id); !slices.Contains(st.set.Behind, c.Node) {
			r := st.replicas()
			r.Behind = append(slices.Clone(r.Behind), c.Node)
			s.setReplicas(st, r)
		}
	}
}

func (s *State) addChore(who, store string) {
	if s.Removed[who] {
		return
	} else if s.Chores[who] == nil {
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
	if delete(s.Chores[c.Node], c.Store); len(s.Chores[c.Node]) == 0 {
		delete(s.Chores, c.Node)
	}
	if st := s.store(c.Store); st != nil && slices.Contains(slices.Concat(st.set.Behind, st.set.Unchecked), c.Node) {
		r, reporter := st.replicas(), func(id string) bool { return id == c.Node }
		r.Behind, r.Unchecked = without(r.Behind, reporter), without(r.Unchecked, reporter)
		s.setReplicas(st, r)
	}
}

package state

import (
	"fmt"
	"maps"
	"slices"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A store is the record of the chunks that a sandbox shares with its forks. Every store that the State returns is a
// copy.
type store struct {
	id string
	// first is the joined key of one of the store's sandboxes, or "". Most stores have only this sandbox, and
	// State.forks lists any others. Snapshots leave it out.
	first string
	storeReplicas
}

// storeReplicas is a store's value in the table of stores.
type storeReplicas struct {
	set     *replicaSet
	version uint64
}

// A replicaSet is a Replicas value without its Version. Many stores share one replicaSet.
type replicaSet struct {
	sandbox.Replicas
	name   string
	stores int
}

func (s *State) addMember(st *store, key sandbox.Key) {
	if st.first == "" {
		st.first = joinKey(key)
		s.putStore(*st)
		return
	}
	if s.forks[st.id] == nil {
		s.forks[st.id] = map[sandbox.Key]struct{}{}
	}
	s.forks[st.id][key] = struct{}{}
}

// removeMember removes a sandbox from its store, and removes the store if that sandbox was the last.
func (s *State) removeMember(st *store, key sandbox.Key) {
	delete(s.forks[st.id], key)
	if len(s.forks[st.id]) == 0 {
		delete(s.forks, st.id)
	}
	if st.first == joinKey(key) {
		st.first = ""
	}
	if st.first != "" || s.forks[st.id] != nil {
		s.putStore(*st)
		return
	}
	s.stores.delete(st.id)
	s.leaveSet(st.set)
}

func (s *State) members(st *store) (rows []*row) {
	for _, key := range append(slices.Collect(maps.Keys(s.forks[st.id])), splitKey(st.first)) {
		if r := s.row(key); r != nil {
			rows = append(rows, r)
		}
	}
	return rows
}

// NamespaceOf returns the namespace of a store's sandboxes, or "" if the store is unknown.
func (s *State) NamespaceOf(id string) string {
	st := s.store(id)
	if st == nil {
		return ""
	}
	for fork := range s.forks[id] {
		return fork.Namespace
	}
	return splitKey(st.first).Namespace
}

func (st storeReplicas) replicas() sandbox.Replicas {
	r := st.set.Replicas
	r.Version = st.version
	return r
}

func (s *State) store(id string) *store {
	if first, replicas, found := s.stores.get(id); found {
		return &store{id, first, replicas}
	}
	return nil
}

func (s *State) intern(r sandbox.Replicas) *replicaSet {
	r.Version = 0
	r.Nodes, r.Behind, r.Former, r.Unchecked = sorted(r.Nodes), sorted(r.Behind), sorted(r.Former), sorted(r.Unchecked)
	name := fmt.Sprintf(
		"%q %q %v %q %q %q %q",
		r.Jurisdiction,
		r.Bucket,
		r.Spread,
		r.Nodes,
		r.Behind,
		r.Former,
		r.Unchecked,
	)
	if s.sets[name] == nil {
		s.sets[name] = &replicaSet{Replicas: r, name: name}
	}
	return s.sets[name]
}

func sorted(ids []string) []string { return slices.Compact(slices.Sorted(slices.Values(ids))) }

func without(ids []string, drop func(id string) bool) []string {
	return slices.DeleteFunc(slices.Clone(ids), drop)
}

func (s *State) putStore(st store) {
	st.set.stores++
	if was, replaced := s.stores.put(st.id, st.first, st.storeReplicas); replaced {
		s.leaveSet(was.set)
	}
}

func (s *State) leaveSet(set *replicaSet) {
	set.stores--
	if set.stores == 0 {
		delete(s.sets, set.name)
	}
}

// A Group counts the stores that have the same replicas.
type Group struct {
	Replicas sandbox.Replicas `json:"replicas"`
	Stores   int              `json:"stores"`
}

// Groups returns every group, in no order. There can be a group for each combination of three nodes.
func (s *State) Groups() (groups []Group) {
	groups = make([]Group, 0, len(s.sets))
	for _, set := range s.sets {
		groups = append(groups, Group{set.Replicas, set.stores})
	}
	return groups
}

// Stores calls each for up to maxScan stores, starting at the ID from, until each returns false. It returns the ID at
// which to continue, or "" at the end.
func (s *State) Stores(from string, each func(id string, r sandbox.Replicas) bool) (next string) {
	scanned, more := 0, true
	s.stores.ascend(from, func(id, _ string, st storeReplicas) bool {
		scanned++
		if scanned > maxScan || !more {
			next = id
			return false
		}
		more = each(id, st.replicas())
		return true
	})
	return next
}

// Survey returns a store's replicas, and the roots and owners that keep its chunks alive.
func (s *State) Survey(id string) sandbox.Survey {
	survey := sandbox.Survey{AsOf: s.Clock}
	st := s.store(id)
	if st == nil {
		return survey
	}
	survey.Namespace = s.NamespaceOf(id)
	survey.Replicas = st.replicas()
	if s.Nodes[s.Loading[id]].Live {
		survey.Owners = []string{s.Loading[id]}
	}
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

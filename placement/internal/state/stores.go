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

package state

import (
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/google/btree"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// Version is that of commands and of snapshots of the state.
const Version = 1

// State is not safe for concurrent use.
type State struct {
	Nodes    map[string]Node        `json:"nodes"`
	Tokens   map[sandbox.Hash]Token `json:"tokens"`
	Policies map[string]Policy      `json:"policies"`

	records *btree.BTreeG[*Record]
	// These are derived from records.
	counts   map[string]int                      // by namespace
	families map[string]map[sandbox.Key]struct{} // by store
}

// New returns the state of a cluster in which nothing has happened.
func New() *State {
	return &State{
		Nodes: map[string]Node{}, Tokens: map[sandbox.Hash]Token{}, Policies: map[string]Policy{},
		counts: map[string]int{}, families: map[string]map[sandbox.Key]struct{}{},
		records: btree.NewG(32, func(a, b *Record) bool {
			if order := strings.Compare(a.Namespace, b.Namespace); order != 0 {
				return order < 0
			}
			return a.Name < b.Name
		}),
	}
}

// Record returns a sandbox's record, or nil.
func (s *State) Record(key sandbox.Key) *Record {
	r, _ := s.records.Get(&Record{Key: key})
	return r
}

// Records yields, in order, the records from key on.
func (s *State) Records(from sandbox.Key) iter.Seq[*Record] {
	return func(yield func(*Record) bool) { s.records.AscendGreaterOrEqual(&Record{Key: from}, yield) }
}

// Roots returns the heads and snapshots that keep a store's chunks alive.
func (s *State) Roots(store string) (roots []sandbox.Hash) {
	for key := range s.families[store] {
		r := s.Record(key)
		roots = append(roots, r.Head.Root)
		for _, saved := range r.Snapshots {
			roots = append(roots, saved.Root)
		}
	}
	return roots
}

func (s *State) put(r Record) *Record {
	if _, replaced := s.records.ReplaceOrInsert(&r); !replaced {
		s.counts[r.Namespace]++
		if s.families[r.Store] == nil {
			s.families[r.Store] = map[sandbox.Key]struct{}{}
		}
		s.families[r.Store][r.Key] = struct{}{}
	}
	return &r
}

func (s *State) remove(r *Record) {
	s.records.Delete(r)
	s.counts[r.Namespace]--
	if delete(s.families[r.Store], r.Key); len(s.families[r.Store]) == 0 {
		delete(s.families, r.Store)
	}
}

type header struct {
	Version int `json:"version"`
	*State
}

// Freeze returns a function that writes the state as it is now, however it has
// changed since: a line of JSON, and then a line for each record.
func (s *State) Freeze() func(io.Writer) error {
	frozen := &State{Nodes: maps.Clone(s.Nodes), Tokens: maps.Clone(s.Tokens), Policies: maps.Clone(s.Policies)}
	records := slices.Collect(s.Records(sandbox.Key{}))
	return func(w io.Writer) error {
		out := json.NewEncoder(w)
		err := out.Encode(header{Version, frozen})
		for _, r := range records {
			if err == nil {
				err = out.Encode(r)
			}
		}
		return err
	}
}

// Read is the inverse of Freeze.
func Read(r io.Reader) (*State, error) {
	in, head := json.NewDecoder(r), header{State: New()}
	if err := in.Decode(&head); err != nil {
		return nil, err
	}
	if head.Version != Version {
		return nil, fmt.Errorf("the state has format %d and this build reads format %d; upgrade sandbar", head.Version, Version)
	}
	for {
		var record Record
		if err := in.Decode(&record); err == io.EOF {
			return head.State, nil
		} else if err != nil {
			return nil, err
		}
		head.put(record)
	}
}

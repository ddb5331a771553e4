package state

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"unique"

	"github.com/sandbar-edge/sandbar/internal/codec"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A header describes a Raft snapshot. The snapshot is a sequence of CBOR items: the Version, the header, and then as
// many stores, rows and idempotency keys as the header says. The field names are part of the format.
type header struct {
	State              *State
	Sets               []sandbox.Replicas
	Stores, Rows, Keys int
}

type savedStore struct {
	_       struct{} `cbor:",toarray"`
	ID      string
	Set     int
	Version uint64
}

// A savedRow is a row in a snapshot. Namespace and Spec are empty if they equal those of the previous row, and Store is
// empty if it equals ID.
type savedRow struct {
	_                                       struct{} `cbor:",toarray"`
	Namespace, Name, ID, Spec, Owner, Store string
	Since, Epoch, Generation, Serial        uint64
	CreatedAt, IdleSince                    int64
	Awake                                   bool
	Sequence                                uint64
	Root                                    sandbox.Hash
	Snapshots                               []SavedSnapshot
	Extras                                  *extras
	Usage                                   StorageUsage
}

// Freeze returns a function that writes a snapshot of the state as it is now, however the state changes later. Like
// Apply, Freeze needs exclusive access to the State.
func (s *State) Freeze() func(io.Writer) error {
	rows := s.rows.clone()
	stores := s.stores.clone()
	keys := s.keys.queue
	head := header{Stores: stores.size, Rows: rows.size, Keys: len(keys), State: &State{
		Shared:         s.Shared.Clone(),
		Clock:          s.Clock,
		Renewals:       maps.Clone(s.Renewals),
		Awake:          cloneAll(s.Awake),
		Removed:        maps.Clone(s.Removed),
		LastLoss:       s.LastLoss,
		ReplicaChanges: s.ReplicaChanges,
		PendingSweeps: cloneAll(
			s.PendingSweeps,
		),
		StorageUsage: maps.Clone(s.StorageUsage),
		Retired:      cloneAll(s.Retired),
		Restoring:    s.Restoring,
		Loading:      maps.Clone(s.Loading),
	}}
	numbers := map[*replicaSet]int{}
	for _, set := range s.sets {
		numbers[set] = len(head.Sets)
		head.Sets = append(head.Sets, set.Replicas)
	}
	return func(w io.Writer) error {
		out := codec.NewEncoder(w)
		err := cmp.Or(out.Encode(Version), out.Encode(head))
		write := func(item any) bool {
			if err == nil {
				err = out.Encode(item)
			}
			return err == nil
		}
		stores.ascend("", func(id, _ string, st storeReplicas) bool {
			return write(savedStore{ID: id, Set: numbers[st.set], Version: st.version})
		})
		last := &row{}
		rows.ascend("", func(key, text string, c columns) bool {
			r := newRow(splitKey(key), text, c)
			saved := savedRow{
				Name:       r.Name,
				ID:         r.id,
				Owner:      r.owner.Value(),
				Since:      r.since,
				Epoch:      r.epoch,
				Generation: r.generation,
				Serial:     r.serial,
				CreatedAt:  r.createdAt,
				IdleSince:  r.idleSince,
				Awake:      r.awake,
				Sequence:   r.head.Sequence,
				Root:       r.head.Root,
				Snapshots:  r.saved(),
				Extras:     r.extras,
				Usage:      r.usage,
			}
			if r.Namespace != last.Namespace {
				saved.Namespace = r.Namespace
			}
			if r.spec != last.spec {
				saved.Spec = r.spec.Value()
			}
			last = r
			if r.store != r.id {
				saved.Store = r.store
			}
			return write(&saved)
		})
		for _, key := range keys {
			write(key)
		}
		return err
	}
}

func cloneAll[V any](outer map[string]map[string]V) map[string]map[string]V {
	outer = maps.Clone(outer)
	for key, inner := range outer {
		outer[key] = maps.Clone(inner)
	}
	return outer
}

// Read loads a snapshot that Freeze wrote.
func Read(r io.Reader) (*State, error) {
	in := codec.NewStrictDecoder(r)
	s := New()
	version := 0
	if err := in.Decode(&version); err != nil || version != Version {
		return nil, fmt.Errorf(
			"the state has format %d and this build reads format %d; upgrade sandbar",
			version,
			Version,
		)
	}
	head := header{State: s}
	if err := in.Decode(&head); err != nil {
		return nil, err
	}
	s.measureShared()
	sets := map[int]*replicaSet{}
	for range head.Stores {
		var saved savedStore
		if err := in.Decode(&saved); err != nil || saved.Set < 0 || saved.Set >= len(head.Sets) {
			return nil, fmt.Errorf("a store is damaged: %w", cmp.Or(err, io.ErrUnexpectedEOF))
		}
		if sets[saved.Set] == nil {
			sets[saved.Set] = s.intern(head.Sets[saved.Set])
		}
		s.putStore(store{id: saved.ID, storeReplicas: storeReplicas{sets[saved.Set], saved.Version}})
	}
	last := &row{columns: columns{spec: unique.Make("")}}
	for range head.Rows {
		var saved savedRow
		err := in.Decode(&saved)
		st := s.store(cmp.Or(saved.Store, saved.ID))
		if err != nil || st == nil {
			return nil, fmt.Errorf("a record is damaged: %w", cmp.Or(err, io.ErrUnexpectedEOF))
		}
		last = s.put(saved.row(last, st))
	}
	for range head.Keys {
		var key IdempotencyKey
		if err := in.Decode(&key); err != nil {
			return nil, err
		}
		s.keys.put(&key)
	}
	return s, nil
}

func (saved *savedRow) row(last *row, st *store) row {
	r := row{
		sandbox.Key{Namespace: cmp.Or(saved.Namespace, last.Namespace), Name: saved.Name},
		saved.ID,
		st.id,
		columns{
			spec:       last.spec,
			owner:      unique.Make(saved.Owner),
			since:      saved.Since,
			epoch:      saved.Epoch,
			generation: saved.Generation,
			serial:     saved.Serial,
			createdAt:  saved.CreatedAt,
			idleSince:  saved.IdleSince,
			awake:      saved.Awake,
			head:       Head{saved.Sequence, saved.Root},
			extras:     saved.Extras,
			usage:      saved.Usage,
		},
	}
	if saved.Spec != "" {
		r.spec = unique.Make(saved.Spec)
	}
	if len(saved.Snapshots) > 0 {
		r.snapshots = new(saved.Snapshots)
	}
	return r
}

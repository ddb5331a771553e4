package replicas

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage/internal/bucket"
	"github.com/sandbar-edge/sandbar/storage/internal/chunks"
)

// On fetchService, a node asks another for chunks. The answer has one message for each chunk: the bytes of its record,
// or no bytes if the other node has no good copy.
const fetchService = "chunks.fetch"

// A fetchRequest asks another node for chunks of a store.
type fetchRequest struct {
	Store  string         `json:"store"`
	Hashes []sandbox.Hash `json:"hashes"`
}

// sources are the places that may have a store's chunks.
type sources struct {
	store   string
	catalog *bucket.Catalog
	nodes   []string
	lane    mesh.Lane
}

// fetch returns the requested chunks that it can find, verified. It asks the bucket, and then the nodes, nearest first.
// It fails only if a chunk is missing and some source did not answer.
func (n *Network) fetch(
	ctx context.Context,
	from sources,
	hashes []sandbox.Hash,
) (found []chunks.Record, failures error) {
	missing := slices.Clone(hashes)
	take := func(records []chunks.Record, err error) {
		found, failures = append(found, records...), errors.Join(failures, err)
		missing = slices.DeleteFunc(missing, func(h sandbox.Hash) bool {
			return slices.ContainsFunc(records, func(r chunks.Record) bool { return r.Hash == h })
		})
	}
	if from.catalog != nil {
		take(from.catalog.Fetch(ctx, missing))
	}
	distance := func(id string) time.Duration {
		_, live, roundTrip := n.Cluster.Peer(id)
		if !live {
			// A node without a lease may still answer, so it is asked last.
			return time.Hour
		}
		return cmp.Or(roundTrip, time.Minute)
	}
	nodes := slices.Compact(slices.Sorted(slices.Values(from.nodes)))
	slices.SortStableFunc(nodes, func(a, b string) int { return cmp.Compare(distance(a), distance(b)) })
	for _, node := range nodes {
		if removed := n.region(node) == ""; node != n.self && !removed && len(missing) > 0 {
			take(n.fetchFrom(ctx, node, from.lane, fetchRequest{from.store, missing}))
		}
	}
	if len(missing) == 0 || failures == nil {
		return found, nil
	}
	return found, errors.Join(
		sandbox.Unavailable.Errorf(
			`a file is on nodes, or in a bucket, that cannot be reached; try again, and see "sandbar cluster"`,
		),
		failures,
	)
}

func (n *Network) fetchFrom(
	ctx context.Context,
	node string,
	lane mesh.Lane,
	want fetchRequest,
) (found []chunks.Record, _ error) {
	s, err := n.Mesh.Open(ctx, node, lane, fetchService)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	if err := s.Send(want); err != nil {
		return nil, err
	}
	for _, h := range want.Hashes {
		var record []byte
		s.SetReadDeadline(time.Now().Add(answerTimeout))
		if err := s.Receive(&record); err != nil {
			return found, err
		}
		if c, err := chunks.Parse(h, record); err == nil {
			found = append(found, chunks.Record{Hash: h, Bytes: record, HasRefs: len(c.Refs) > 0})
		}
	}
	return found, nil
}

func (n *Network) serveFetch(_ context.Context, s *mesh.Stream) {
	var want fetchRequest
	if s.Receive(&want) != nil || !storeName.MatchString(want.Store) {
		return
	}
	pin := n.DB.Pin(want.Store)
	defer pin.Release()
	for _, h := range want.Hashes {
		r, _, err := pin.Record(h)
		if err != nil && !errors.Is(err, sandbox.Corrupt) {
			return
		}
		if has, _ := pin.Has(h); has && err != nil {
			n.Damaged(want.Store)
		}
		if s.Send(r.Bytes) != nil {
			return
		}
	}
}

// keep stores fetched chunks.
func (n *Network) keep(store string, records []chunks.Record) error {
	pin := n.DB.Pin(store)
	defer n.Used(store)
	defer pin.Release()
	return putAll(pin, records)
}

func putAll(pin *chunks.Pin, records []chunks.Record) error {
	for _, r := range records {
		if err := pin.Admit(int64(len(r.Bytes))); err != nil {
			return err
		}
		if err := pin.PutRecord(r); err != nil {
			return err
		}
	}
	return pin.Sync()
}

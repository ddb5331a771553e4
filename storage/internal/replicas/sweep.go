package replicas

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage/internal/chunks"
)

// On pinsService, a node names a store, and the other node answers once it has begun to record the store's pins. After
// a second message, the other node answers with every chunk that was pinned meanwhile.
const pinsService = "chunks.pins"

var errOwnersChanged = errors.New("one of its sandboxes changed owner")

// roots surveys a store again, and adds to its roots every chunk that an owner had pinned at any time around the
// survey. Every later commit consists of those chunks, and of chunks that are sent after this call began. The caller
// must be recording this node's own pins.
func (n *Network) roots(ctx context.Context, store string, first sandbox.Survey) (sandbox.Survey, error) {
	owners := slices.DeleteFunc(slices.Clone(first.Owners), func(id string) bool { return id == n.self })
	if len(owners) == 0 {
		return first, nil
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	var recording []*mesh.Stream
	for _, owner := range owners {
		s, err := n.Mesh.Open(ctx, owner, mesh.Repair, pinsService)
		if err != nil {
			return first, err
		}
		defer s.Close()
		if err := exchange(s, store, new(bool)); err != nil {
			return first, err
		}
		recording = append(recording, s)
	}
	survey, err := n.Cluster.Survey(ctx, store)
	if err != nil {
		return survey, err
	}
	if slices.ContainsFunc(survey.Owners, func(id string) bool {
		return id != n.self && !slices.Contains(owners, id)
	}) {
		return survey, errOwnersChanged
	}
	for _, s := range recording {
		var pinned []sandbox.Hash
		if err := exchange(s, true, &pinned); err != nil {
			return survey, err
		}
		survey.Roots = append(survey.Roots, pinned...)
	}
	// The earlier owners stay listed, because any of them may have the only copy of a chunk that it pinned.
	survey.Owners = first.Owners
	return survey, nil
}

func exchange(s *mesh.Stream, question, answer any) error {
	s.SetDeadline(time.Now().Add(answerTimeout))
	if err := s.Send(question); err != nil {
		return err
	}
	return s.Receive(answer)
}

func (n *Network) servePins(_ context.Context, s *mesh.Stream) {
	var store string
	if s.Receive(&store) != nil || !storeName.MatchString(store) {
		return
	}
	recorder := n.DB.RecordPins(store)
	defer recorder.Close()
	if s.Send(true) == nil && s.Receive(new(bool)) == nil {
		s.Send(recorder.Held())
	}
}

// Sweep makes this node's copy of a store hold what it should. A replica fetches the chunks that it lacks or has
// damaged. Any other node keeps only the chunks that it has pinned. If this node has the store's bucket, the bucket is
// swept too. With report, Sweep tells the cluster when it is done.
func (n *Network) Sweep(ctx context.Context, store string, verify, report bool) (freed int64, err error) {
	var survey sandbox.Survey
	incomplete := false
	freed, err = n.DB.Sweep(ctx, store, func() (_ chunks.Plan, err error) {
		survey, err = n.Cluster.Survey(ctx, store)
		if err != nil || !survey.Replicas.Keeps(n.self) {
			return chunks.Plan{Cache: true}, err
		}
		if survey, err = n.roots(ctx, store, survey); err != nil {
			return chunks.Plan{}, err
		}
		plan := chunks.Plan{Roots: survey.Roots, Verify: verify}
		from := sources{
			store: store,
			nodes: slices.Concat(survey.Replicas.Nodes, survey.Replicas.Former, survey.Owners),
			lane:  mesh.Repair,
		}
		if slices.ContainsFunc(from.nodes, func(id string) bool { return id != n.self }) {
			plan.Fetch = func(pin *chunks.Pin, hashes []sandbox.Hash) ([]sandbox.Hash, error) {
				records, err := n.gather(ctx, from, pin, hashes)
				taken, skipped := n.withinShare(survey.Namespace, records)
				incomplete = incomplete || len(skipped) > 0
				return skipped, errors.Join(putAll(pin, taken), err)
			}
		}
		return plan, nil
	})
	if err == nil && incomplete {
		err = sandbox.DiskFull.Errorf("namespace %q has its share of this node's disk", survey.Namespace)
	}
	if err == nil && report {
		err = n.Cluster.ReportSwept(ctx, store, survey.AsOf, false)
	}
	if gone := survey.Replicas.Version == 0; err == nil && n.Bucket != nil &&
		(gone || survey.Replicas.Bucket == n.BucketURL) {
		err = n.sweepBucket(ctx, store)
		if err == nil && report {
			err = n.Cluster.ReportSwept(ctx, store, survey.AsOf, true)
		}
	}
	return freed, err
}

// withinShare skips the records for which a namespace has no room. It takes every record that refers to others, because
// without them a sweep cannot tell what is garbage, and the namespace would never get its room back.
func (n *Network) withinShare(namespace string, all []chunks.Record) (taken []chunks.Record, skipped []sandbox.Hash) {
	for _, r := range all {
		if n.Admits(namespace, int64(len(r.Bytes))) || r.HasRefs {
			taken = append(taken, r)
		} else {
			skipped = append(skipped, r.Hash)
		}
	}
	return taken, skipped
}

// gather returns all the requested chunks, from this node or from another source, or fails.
func (n *Network) gather(
	ctx context.Context,
	from sources,
	pin *chunks.Pin,
	hashes []sandbox.Hash,
) (records []chunks.Record, err error) {
	select {
	case n.repairs <- struct{}{}:
		defer func() { <-n.repairs }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	local := func() {
		hashes = slices.DeleteFunc(slices.Clone(hashes), func(h sandbox.Hash) bool {
			if slices.ContainsFunc(records, func(r chunks.Record) bool { return r.Hash == h }) {
				return true
			}
			r, _, err := pin.Record(h)
			if err == nil {
				records = append(records, r)
			}
			return err == nil
		})
	}
	local()
	if len(hashes) > 0 {
		var fetched []chunks.Record
		fetched, err = n.fetch(ctx, from, hashes)
		records = append(records, fetched...)
	}
	local()
	if len(hashes) == 0 {
		// The second local look finds a pinned chunk that was written during the fetch.
		return records, nil
	}
	if err == nil {
		err = chunks.Lost(from.store, hashes[0], errors.New("no node has it"))
	}
	return records, err
}

func (n *Network) sweepBucket(ctx context.Context, store string) error {
	from := sources{store: store, catalog: n.Bucket.Catalog(store), lane: mesh.Repair}
	pin := n.DB.Pin(store)
	defer pin.Release()
	return from.catalog.Sweep(ctx, func() ([]sandbox.Hash, error) {
		recorder := n.DB.RecordPins(store)
		defer recorder.Close()
		survey, err := n.Cluster.Survey(ctx, store)
		if err == nil {
			survey, err = n.roots(ctx, store, survey)
		}
		from.nodes = survey.Owners
		return append(survey.Roots, recorder.Held()...), err
	}, func(hashes []sandbox.Hash) ([]chunks.Record, error) { return n.gather(ctx, from, pin, hashes) })
}

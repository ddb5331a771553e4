package replicas

import (
	"cmp"
	"context"
	"io"
	"slices"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage/internal/chunks"
)

// Contents name the chunks that some roots of a store reach.
type Contents struct {
	Store    string           `json:"store"`
	Replicas sandbox.Replicas `json:"replicas"`
	Roots    []sandbox.Hash   `json:"roots"`
}

// walkAtOnce is how many chunks a walk fetches together: 8 MiB of a file.
const walkAtOnce = 32

// Walk calls visit once with each chunk of c, verified, and returns the chunks that no source has. The fetched argument
// says that this node has no good copy. A bucket's chunks are always read from the bucket, and never from this node's
// cache.
//
// Walk pins the roots, so on a replica that has them, no sweep removes a chunk during the walk.
func (n *Network) Walk(
	ctx context.Context,
	c Contents,
	visit func(pin *chunks.Pin, r chunks.Record, fetched bool) error,
) (lost []sandbox.Hash, _ error) {
	from := sources{store: c.Store, nodes: slices.Concat(c.Replicas.Nodes, c.Replicas.Former), lane: mesh.Repair}
	if !storeName.MatchString(c.Store) && c.Store != LocalStore ||
		c.Replicas.Bucket != "" && c.Replicas.Bucket != n.BucketURL {
		return nil, sandbox.Unavailable.Errorf("this node does not have store %.80q", c.Store)
	}
	if c.Replicas.Bucket != "" {
		from.catalog = n.Bucket.Catalog(c.Store)
	}
	pin := n.DB.Pin(c.Store, c.Roots...)
	defer n.Used(c.Store)
	defer pin.Release()
	seen := map[sandbox.Hash]bool{{}: true}
	todo := slices.Clone(c.Roots)
	for len(todo) > 0 {
		var wanted []sandbox.Hash
		for len(todo) > 0 && len(wanted) < walkAtOnce && ctx.Err() == nil {
			h := todo[len(todo)-1]
			todo = todo[:len(todo)-1]
			if seen[h] {
				continue
			}
			seen[h] = true
			if r, chunk, err := pin.Record(h); err != nil || from.catalog != nil {
				wanted = append(wanted, h)
			} else {
				todo, err = append(todo, chunk.Refs...), visit(pin, r, false)
				if err != nil {
					return nil, err
				}
			}
		}
		records, err := n.fetch(ctx, from, wanted)
		for _, r := range records {
			if r.HasRefs {
				// This cannot fail, because fetch has verified the record.
				chunk, _ := chunks.Parse(r.Hash, r.Bytes)
				todo = append(todo, chunk.Refs...)
			}
			wanted = slices.DeleteFunc(wanted, func(h sandbox.Hash) bool { return h == r.Hash })
			if err == nil {
				err = visit(pin, r, from.catalog == nil)
			}
		}
		lost = append(lost, wanted...)
		if cmp.Or(context.Cause(ctx), err) != nil {
			return nil, cmp.Or(context.Cause(ctx), err)
		}
	}
	return lost, nil
}

// Load puts the records from a Walk into a new store, and commits once they are on enough replicas. It fails if the
// roots reach a chunk that is not among the records, unless incomplete says that the Walk had already lost some.
func (n *Network) Load(c Contents, records io.Reader, incomplete bool, commit Commit) error {
	if !storeName.MatchString(c.Store) {
		return sandbox.InvalidArchive.Errorf("%.80q cannot be the name of a store", c.Store)
	}
	link, h, err := n.Link("", c.Store, c.Replicas, sandbox.Hash{})
	if err != nil {
		return err
	}
	defer h.Release()
	came := map[sandbox.Hash]bool{{}: true}
	expect := func(hashes []sandbox.Hash) {
		for _, hash := range hashes {
			if !came[hash] {
				came[hash] = false
			}
		}
	}
	for expect(c.Roots); ; {
		r, chunk, err := chunks.Read(records)
		if err == io.EOF {
			break
		}
		if err == nil {
			err = h.Admit(int64(len(r.Bytes)))
		}
		if err == nil {
			err = h.PutRecord(r)
		}
		if err != nil {
			return err
		}
		came[r.Hash] = true
		expect(chunk.Refs)
	}
	for hash, here := range came {
		if !here && !incomplete {
			return sandbox.InvalidArchive.Errorf(
				"the backup is damaged: it lacks chunk %.12s of store %s; use another copy",
				hash,
				c.Store,
			)
		}
	}
	// A commit takes a single root, so all the roots hang from a temporary chunk that no head will keep.
	var top chunks.Chunk
	for some := range slices.Chunk(c.Roots, 4096) {
		part, failure := h.Put(chunks.Chunk{Refs: some})
		top.Refs = append(top.Refs, part)
		err = cmp.Or(err, failure)
	}
	root, failure := h.Put(top)
	if err := cmp.Or(err, failure, h.Sync()); err != nil {
		return err
	}
	defer link.ReportLagging()
	return link.Publish(root, commit)
}

package bucket

import (
	"context"
	"errors"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage/internal/chunks"
)

// readers is how many reads one fetch makes at once.
const readers = 16

// A Catalog learns which pack of a store holds which chunk. It reads only as many indexes as it needs.
type Catalog struct {
	b     *Bucket
	store string

	mu      sync.Mutex
	unread  []pack
	read    map[string]bool
	entries map[sandbox.Hash][]entry
}

// Catalog returns a catalog of a store that has read no index yet.
func (b *Bucket) Catalog(store string) *Catalog {
	return &Catalog{b: b, store: store, read: map[string]bool{}, entries: map[sandbox.Hash][]entry{}}
}

// locate returns an index entry for a chunk, from any pack that is not listed in not.
func (c *Catalog) locate(ctx context.Context, h sandbox.Hash, not []string) (entry, bool, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// One listing may miss both the pack that a sweep writes and the pack that the sweep removes. A chunk therefore
	// counts as missing only after a further listing has brought nothing new.
	for listed := false; ; {
		if i := slices.IndexFunc(c.entries[h], func(e entry) bool { return !slices.Contains(not, e.pack) }); i >= 0 {
			return c.entries[h][i], true, nil
		}
		if len(c.unread) == 0 {
			all, err := c.b.list(ctx, c.store)
			c.unread = slices.DeleteFunc(all, func(p pack) bool { return c.read[p.key] })
			if err != nil || listed && len(c.unread) == 0 {
				return entry{}, false, err
			}
			listed = true
		}
		next := c.unread[:min(readers, len(c.unread))]
		if _, err := c.load(ctx, next); err != nil {
			return entry{}, false, err
		}
		c.unread = c.unread[len(next):]
	}
}

// load reads the indexes of packs. A pack that is gone or damaged gets nil entries. The caller must hold c.mu.
func (c *Catalog) load(ctx context.Context, packs []pack) ([][]entry, error) {
	entries := make([][]entry, len(packs))
	var all errgroup.Group
	all.SetLimit(readers)
	for i, p := range packs {
		all.Go(func() (err error) {
			entries[i], err = c.b.entries(ctx, p)
			if err == errGone || errors.Is(err, sandbox.Corrupt) {
				return nil
			}
			return err
		})
	}
	if err := all.Wait(); err != nil {
		return nil, err
	}
	for i, p := range packs {
		c.read[p.key] = true
		for _, e := range entries[i] {
			c.entries[e.hash] = append(c.entries[e.hash], e)
		}
	}
	return entries, nil
}

// Fetch returns the requested chunks that the bucket has intact, and leaves out the others.
func (c *Catalog) Fetch(ctx context.Context, hashes []sandbox.Hash) ([]chunks.Record, error) {
	records := make([]chunks.Record, len(hashes))
	var all errgroup.Group
	all.SetLimit(readers)
	for i, h := range hashes {
		all.Go(func() error {
			for tried := []string(nil); ; {
				e, found, err := c.locate(ctx, h, tried)
				if !found {
					return err
				}
				data, err := c.b.read(ctx, e.pack, e.offset, e.length)
				if err != nil && err != errGone {
					return err
				}
				if _, err := chunks.Parse(h, data); err == nil {
					records[i] = chunks.Record{Hash: h, Bytes: data, HasRefs: e.hasRefs}
					return nil
				}
				tried = append(tried, e.pack)
			}
		})
	}
	err := all.Wait()
	return slices.DeleteFunc(records, func(r chunks.Record) bool { return r.Bytes == nil }), err
}

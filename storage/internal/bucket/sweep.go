package bucket

import (
	"context"
	"slices"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage/internal/chunks"
)

// In the worst case a new owner reads the index of every pack, so small packs are merged once there are many.
const smallPack, manySmall = PackBytes / 8, 16

// Sweep erases the chunks of a store that no root reaches. It calls roots after it has listed the packs that it may
// change. It calls get to read each chunk that refers to others, or that is in none of those packs.
func (c *Catalog) Sweep(
	ctx context.Context,
	roots func() ([]sandbox.Hash, error),
	get func([]sandbox.Hash) ([]chunks.Record, error),
) error {
	packs, err := c.b.list(ctx, c.store)
	if err != nil {
		return err
	}
	todo, err := roots()
	if err != nil || len(packs) == 0 {
		return err
	}
	c.mu.Lock()
	entries, err := c.load(ctx, packs)
	c.mu.Unlock()
	if err != nil {
		return err
	}
	live, err := mark(todo, entries, get)
	if err != nil {
		return err
	}

	small := 0
	for _, p := range packs {
		if p.size < smallPack {
			small++
		}
	}
	w := &rewriter{Catalog: c, kept: map[sandbox.Hash]bool{}}
	for i, p := range packs {
		dead := slices.ContainsFunc(entries[i], func(e entry) bool { return !live[e.hash] })
		if len(live) == 0 || entries[i] != nil && (dead || p.size < smallPack && small >= manySmall) {
			if err := w.replace(ctx, p, slices.DeleteFunc(entries[i], func(e entry) bool {
				return !live[e.hash]
			})); err != nil {
				return err
			}
		}
	}
	return w.flush(ctx)
}

func mark(
	todo []sandbox.Hash,
	entries [][]entry,
	get func([]sandbox.Hash) ([]chunks.Record, error),
) (map[sandbox.Hash]bool, error) {
	leaves := map[sandbox.Hash]bool{}
	live := map[sandbox.Hash]bool{}
	for _, e := range slices.Concat(entries...) {
		leaves[e.hash] = !e.hasRefs
	}
	for len(todo) > 0 {
		var inner []sandbox.Hash
		for ; len(todo) > 0 && len(inner) < 4*readers; todo = todo[:len(todo)-1] {
			if h := todo[len(todo)-1]; !live[h] && !h.IsZero() {
				live[h] = true
				if !leaves[h] {
					inner = append(inner, h)
				}
			}
		}
		records, err := get(inner)
		if err != nil {
			return nil, err
		}
		for _, r := range records {
			chunk, err := chunks.Parse(r.Hash, r.Bytes)
			if err != nil {
				return nil, err
			}
			todo = append(todo, chunk.Refs...)
		}
	}
	return live, nil
}

// A rewriter copies live chunks into new packs. It removes an old pack only once that pack's live chunks are in a pack
// that the rewriter itself wrote, because another sweep may be removing any other pack.
type rewriter struct {
	*Catalog
	kept     map[sandbox.Hash]bool
	records  []chunks.Record
	size     int
	replaced []pack
}

func (w *rewriter) replace(ctx context.Context, p pack, live []entry) error {
	if len(live) > 0 {
		data, err := w.b.read(ctx, p.key, 0, p.size)
		if err == errGone {
			return nil
		}
		if err != nil || int64(len(data)) != p.size {
			return err
		}
		for _, e := range live {
			if record := data[e.offset : e.offset+e.length]; !w.kept[e.hash] {
				_, damaged := chunks.Parse(e.hash, record)
				w.kept[e.hash] = damaged == nil
				w.records = append(
					w.records,
					chunks.Record{Hash: e.hash, Bytes: slices.Clone(record), HasRefs: e.hasRefs},
				)
				w.size = w.size + len(record)
			}
		}
	}
	w.replaced = append(w.replaced, p)
	if w.size >= PackBytes {
		return w.flush(ctx)
	}
	return nil
}

func (w *rewriter) flush(ctx context.Context) error {
	if len(w.records) > 0 {
		if err := w.b.Put(ctx, w.store, w.records); err != nil {
			return err
		}
	}
	for _, p := range w.replaced {
		if err := w.b.remove(ctx, p); err != nil {
			return err
		}
	}
	w.records = nil
	w.size = 0
	w.replaced = nil
	return nil
}

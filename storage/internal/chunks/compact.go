package chunks

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// Compact rewrites the shared packs that are mostly erased, or that hold garbage from a crash. It has to read every
// shared pack, so after its first call it does nothing until enough has been erased.
func (db *DB) Compact(ctx context.Context) error {
	c := &db.shared
	if size := c.size.Load(); size > 0 && c.erased.Load() < max(size/4, packBytes/8) {
		return nil
	}
	c.seal()
	c.mu.Lock()
	names, err := c.fs.List(c.dir)
	for pack := range c.busy {
		names = slices.DeleteFunc(names, func(name string) bool { return name == packName(pack) })
	}
	c.mu.Unlock()
	if err != nil {
		return err
	}
	c.erased.Store(0)

	// The index is read again in rewrite, so that the hashes of only a few packs are in memory at once.
	used := map[uint64]int64{}
	total := int64(1)
	if err := db.scan("c/", func(_ []byte, p location) {
		if p.inSharedPack() {
			used[p.Pack] += int64(p.Length)
		}
	}); err != nil {
		return err
	}
	byName := map[string]int64{}
	for pack, bytes := range used {
		byName[packName(pack)] = bytes
		total = total + bytes
	}
	var due []string
	for _, name := range names {
		if size, occupied, err := c.measure(name); err != nil || byName[name] < size/2 || occupied > byName[name] {
			due = append(due, name)
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
	for some := range slices.Chunk(due, 64) {
		if err := db.rewrite(ctx, some); err != nil {
			return err
		}
	}
	c.size.Store(total)
	return nil
}

// measure returns a pack's size, and how many of its bytes are not erased.
func (c *sharedPacks) measure(name string) (size, occupied int64, _ error) {
	f, err := c.fs.Open(c.fs.PathJoin(c.dir, name))
	if err != nil {
		return 0, 0, err
	}
	defer f.Close()
	data, err := io.ReadAll(f)
	rest := bytes.TrimPrefix(data, []byte(packMagic))
	blank := func(b []byte) bool { return len(bytes.TrimLeft(b, "\x00")) == 0 }
	for len(rest) > 0 {
		// A torn record takes the rest of the pack.
		n := len(rest)
		if n >= recordHeader {
			n = min(n, recordHeader+int(binary.BigEndian.Uint32(rest[32:])))
		}
		if n < recordHeader || !blank(rest[:32]) || !blank(rest[recordHeader:n]) {
			occupied += int64(n)
		}
		rest = rest[n:]
	}
	return int64(len(data)), occupied, err
}

func (db *DB) rewrite(ctx context.Context, names []string) error {
	live := map[string]map[string][]sandbox.Hash{} // by pack and store
	for _, name := range names {
		live[name] = map[string][]sandbox.Hash{}
	}
	if err := db.scan("c/", func(key []byte, p location) {
		if !p.inSharedPack() {
			return
		}
		if stores := live[packName(p.Pack)]; stores != nil {
			id, h := parseKey(key)
			stores[id] = append(stores[id], h)
		}
	}); err != nil {
		return err
	}
	// The emptiest packs go first, because on a full disk they make room for the others.
	for _, name := range slices.SortedFunc(maps.Keys(live), func(a, b string) int {
		return len(live[a]) - len(live[b])
	}) {
		var movers errgroup.Group
		// Stores that move their chunks at the same time share syncs.
		movers.SetLimit(64)
		db.repacking.Lock()
		for id, hashes := range live[name] {
			movers.Go(func() error {
				pin := db.Pin(id)
				defer pin.Release()
				return pin.s.move(name, hashes)
			})
		}
		err := movers.Wait()
		db.repacking.Unlock()
		if err == nil {
			err = db.fs.Remove(db.fs.PathJoin(db.shared.dir, name))
		}
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

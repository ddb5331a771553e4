package chunks

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// Sweep erases the chunks of a store that neither a root nor a pin reaches, and
// returns the bytes freed. It calls roots once it has begun to note pins, and
// spares all that is pinned at any time after that. One sweep runs at a time.
func (db *DB) Sweep(ctx context.Context, id string, roots func() ([]sandbox.Hash, error)) (int64, error) {
	if _, err := db.fs.Stat(db.fs.PathJoin(db.dir, id)); errors.Is(err, fs.ErrNotExist) {
		return 0, nil // nothing was ever written
	}
	pin := db.Pin(id)
	defer pin.Release()
	s := pin.s

	s.mu.Lock()
	s.spared = map[sandbox.Hash]struct{}{}
	for p := range s.pins {
		maps.Copy(s.spared, p.held)
	}
	pinned := slices.Collect(maps.Keys(s.spared))
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		s.spared = nil
		s.mu.Unlock()
	}()

	known, err := roots()
	if err != nil {
		return 0, err
	}
	// Most of the marking lets writers go on; only what they pin meanwhile is
	// marked with the store locked.
	live := map[sandbox.Hash]bool{}
	for todo := append(known, pinned...); len(todo) > 0; {
		s.mu.RLock()
		todo, err = s.mark(live, todo, 256)
		s.mu.RUnlock()
		if err != nil {
			return 0, err
		}
		if err := ctx.Err(); err != nil {
			return 0, err
		}
	}
	packs, err := s.dropDead(live)
	if err != nil {
		return 0, err
	}
	return s.repack(ctx, packs)
}

// mark visits up to budget chunks of todo, and returns what is left to visit.
func (s *store) mark(live map[sandbox.Hash]bool, todo []sandbox.Hash, budget int) ([]sandbox.Hash, error) {
	for ; len(todo) > 0 && budget != 0; budget-- {
		h := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		if live[h] || h.IsZero() {
			continue
		}
		p, ok, err := s.find(h)
		if err != nil {
			return nil, err
		}
		if !ok { // pinned, and about to be written
			continue
		}
		live[h] = true
		if p.HasRefs {
			c, err := s.get(h)
			if err != nil {
				return nil, err // what it refers to is unknown, so nothing may go
			}
			todo = append(todo, c.Refs...)
		}
	}
	return todo, nil
}

// A pack is a sealed file, with the chunks in it that are alive.
type pack struct {
	name   string
	size   int64
	used   int64
	chunks []sandbox.Hash
}

// dropDead removes unmarked chunks from the index, and surveys the packs.
func (s *store) dropDead(live map[sandbox.Hash]bool) ([]*pack, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.seal(); err != nil {
		return nil, err
	}
	if _, err := s.mark(live, slices.Collect(maps.Keys(s.spared)), -1); err != nil {
		return nil, err
	}
	names, err := s.db.fs.List(s.dir())
	if err != nil {
		return nil, err
	}
	packs := map[string]*pack{}
	for _, name := range names {
		info, err := s.db.fs.Stat(s.db.fs.PathJoin(s.dir(), name))
		if err != nil {
			return nil, err
		}
		packs[name] = &pack{name: name, size: info.Size(), used: int64(len(packMagic))}
	}

	var dead []sandbox.Hash
	err = s.db.withIndex(func(index *pebble.DB) error {
		prefix := "c/" + s.id + "/"
		it, err := index.NewIter(&pebble.IterOptions{LowerBound: []byte(prefix), UpperBound: []byte("c/" + s.id + "0")})
		if err != nil {
			return err
		}
		defer it.Close()
		for it.First(); it.Valid(); it.Next() {
			h := sandbox.Hash(it.Key()[len(prefix):])
			p, err := parsePlace(it.Value())
			if err != nil {
				return err
			}
			if !live[h] {
				dead = append(dead, h)
			} else if in := packs[packName(p.Pack)]; in != nil {
				in.used += int64(p.Length)
				in.chunks = append(in.chunks, h)
			}
		}
		return it.Error()
	})
	for batch := range slices.Chunk(dead, 10_000) {
		if err == nil {
			err = s.db.write(func(b *pebble.Batch) {
				for _, h := range batch {
					b.Delete(s.key(h), nil)
				}
			})
		}
	}
	return slices.Collect(maps.Values(packs)), err
}

// repack rewrites every pack that holds a dead byte, so that what users delete
// really leaves the disk, and merges small packs once there are many.
func (s *store) repack(ctx context.Context, packs []*pack) (freed int64, err error) {
	const smallPack, manySmall = packBytes / 8, 16
	small := 0
	for _, p := range packs {
		if p.size < smallPack {
			small++
		}
	}
	// The emptiest go first: on a full disk they make room for the rest.
	slices.SortFunc(packs, func(a, b *pack) int { return int(a.used - b.used) })
	for _, p := range packs {
		if len(p.chunks) > 0 && p.used == p.size && (p.size >= smallPack || small < manySmall) {
			continue
		}
		if err := ctx.Err(); err != nil {
			return freed, err
		}
		if err := s.move(p); err != nil {
			return freed, err
		}
		freed += max(p.size-p.used, 0)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if left, err := s.db.fs.List(s.dir()); err == nil && len(left) == 0 && s.pack == 0 {
		return freed, s.db.fs.Remove(s.dir())
	}
	return freed, nil
}

// move copies a pack's live chunks to the current pack, and removes it.
func (s *store) move(from *pack) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, h := range from.chunks {
		p, _, err := s.find(h)
		if err != nil {
			return err
		}
		record, err := s.readRecord(p)
		if err != nil {
			return err
		}
		if err := s.add(h, record, p.HasRefs); err != nil {
			return err
		}
	}
	if err := s.sync(); err != nil {
		return err
	}
	return s.db.fs.Remove(s.db.fs.PathJoin(s.dir(), from.name))
}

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

// A Plan says what a sweep must keep.
type Plan struct {
	// Roots are the store's heads and snapshots, and what other nodes have pinned.
	Roots []sandbox.Hash
	// Fetch, if set, stores chunks that are missing or damaged on this node, or fails. It may skip chunks that refer to
	// no others, and returns the hashes that it skipped.
	Fetch func(*Pin, []sandbox.Hash) (skipped []sandbox.Hash, err error)
	// Verify makes the sweep read every chunk, and not only the chunks that refer to others.
	Verify bool
	// Cache says that other nodes keep the store, so this node never has the last copy of a chunk.
	Cache bool
}

// markAtOnce is how many chunks a sweep marks under one lock, and so also how many it fetches together.
const markAtOnce = 64

// Sweep makes a store hold exactly the chunks that a root or a pin reaches, and returns the bytes that it freed. It
// starts to record pins before it calls plan, and keeps every chunk that is pinned at any time after that. The caller
// must not run two sweeps of one store at once.
func (db *DB) Sweep(ctx context.Context, id string, plan func() (Plan, error)) (int64, error) {
	recorder := db.RecordPins(id)
	defer recorder.Close()
	s := recorder.pin.s
	p, err := plan()
	if err != nil {
		return 0, err
	}
	// Writers continue during most of the marking. Only the chunks that they pin meanwhile are marked with the store
	// locked, in dropDead.
	m := &markPhase{Plan: p, live: map[sandbox.Hash]bool{}, todo: append(recorder.Held(), p.Roots...)}
	for len(m.todo) > 0 {
		s.mu.RLock()
		wanted, err := s.mark(m, markAtOnce)
		s.mu.RUnlock()
		if err == nil && len(wanted) > 0 {
			// If a chunk cannot be fetched, its references are unknown, so the sweep must not erase anything.
			var skipped []sandbox.Hash
			skipped, err = p.Fetch(recorder.pin, wanted)
			for _, h := range skipped {
				m.live[h] = true
			}
			m.todo = append(m.todo, wanted...)
		}
		if err = errors.Join(err, ctx.Err()); err != nil {
			return 0, err
		}
	}
	packs, erased, err := s.dropDead(m, recorder)
	if err != nil || len(packs) == 0 {
		return erased, errors.Join(err, s.removeIfEmpty())
	}
	freed, err := s.repack(ctx, packs)
	return erased + freed, err
}

// A markPhase is the progress of a sweep in finding the chunks that are still in use.
type markPhase struct {
	Plan
	live map[sandbox.Hash]bool
	todo []sandbox.Hash
}

// mark visits up to budget chunks, or all if budget is negative. It returns the chunks that must be fetched.
func (s *store) mark(m *markPhase, budget int) (wanted []sandbox.Hash, _ error) {
	for ; len(m.todo) > 0 && budget != 0; budget-- {
		h := m.todo[len(m.todo)-1]
		m.todo = m.todo[:len(m.todo)-1]
		if m.live[h] || h.IsZero() || slices.Contains(wanted, h) {
			continue
		}
		p, has, err := s.find(h)
		if err != nil {
			return nil, err
		}
		var c Chunk
		if has && (p.HasRefs || m.Verify && m.Fetch != nil) {
			c, _, err = s.get(h)
		}
		switch {
		case has && err == nil:
			m.live[h] = true
			m.todo = append(m.todo, c.Refs...)
		case m.Fetch != nil:
			wanted = append(wanted, h)
		case err != nil && !m.Cache:
			return nil, err
		}
	}
	return wanted, nil
}

// A pack describes one of a store's sealed pack files, and lists the live chunks in it.
type pack struct {
	name   string
	size   int64
	used   int64
	chunks []sandbox.Hash
}

// dropDead removes the unmarked chunks from the index, and erases those that are in shared packs. It returns the
// store's own packs, for repack.
func (s *store) dropDead(m *markPhase, recorder *PinRecorder) (_ []*pack, erased int64, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.seal(); err != nil {
		return nil, 0, err
	}
	// A pinned chunk that is missing is not fetched: it is about to be written, or a root reaches it.
	m.Fetch = nil
	m.todo = slices.Collect(maps.Keys(recorder.held))
	if _, err := s.mark(m, -1); err != nil {
		return nil, 0, err
	}
	names, err := s.db.fs.List(s.dir())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, 0, err
	}
	packs := map[string]*pack{}
	for _, name := range names {
		info, err := s.db.fs.Stat(s.db.fs.PathJoin(s.dir(), name))
		if err != nil {
			return nil, 0, err
		}
		packs[name] = &pack{name: name, size: info.Size(), used: int64(len(packMagic))}
	}

	var dead []sandbox.Hash
	var shared []location
	err = s.db.scan("c/"+s.id+"/", func(key []byte, p location) {
		if _, h := parseKey(key); !m.live[h] {
			dead = append(dead, h)
			if p.inSharedPack() {
				shared = append(shared, p)
				erased = erased + int64(p.Length)
			}
		} else if in := packs[packName(p.Pack)]; in != nil {
			in.used += int64(p.Length)
			in.chunks = append(in.chunks, h)
		}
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
	if err == nil {
		err = s.db.shared.erase(shared)
	}
	return slices.Collect(maps.Values(packs)), erased, err
}

// repack rewrites every pack that holds a dead byte, so that deleted files really leave the disk. It also merges small
// packs once there are many.
func (s *store) repack(ctx context.Context, packs []*pack) (freed int64, err error) {
	const smallPack, manySmall = packBytes / 8, 16
	small := 0
	for _, p := range packs {
		if p.size < smallPack {
			small++
		}
	}
	// The emptiest packs go first, because on a full disk they make room for the others.
	slices.SortFunc(packs, func(a, b *pack) int { return int(a.used - b.used) })
	for _, p := range packs {
		if len(p.chunks) > 0 && p.used == p.size && (p.size >= smallPack || small < manySmall) {
			continue
		}
		if err := ctx.Err(); err != nil {
			return freed, err
		}
		s.db.repacking.Lock()
		err := s.move(p.name, p.chunks)
		if err == nil {
			err = s.db.fs.Remove(s.db.fs.PathJoin(s.dir(), p.name))
		}
		s.db.repacking.Unlock()
		if err != nil {
			return freed, err
		}
		freed += max(p.size-p.used, 0)
	}
	return freed, s.removeIfEmpty()
}

func (s *store) removeIfEmpty() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if left, err := s.db.fs.List(s.dir()); err == nil && len(left) == 0 && s.pack == 0 {
		return s.db.fs.Remove(s.dir())
	}
	return nil
}

// move copies chunks out of the pack named from. It skips any that are no longer in that pack.
func (s *store) move(from string, hashes []sandbox.Hash) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, h := range hashes {
		p, has, err := s.find(h)
		if err != nil {
			return err
		}
		if !has || packName(p.Pack) != from {
			continue
		}
		record, err := s.readRecord(p)
		if err != nil {
			return err
		}
		if err := s.add(Record{h, record, p.HasRefs}); err != nil {
			return err
		}
	}
	return s.sync()
}

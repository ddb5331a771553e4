package chunks

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sandbar-edge/sandbar/internal/disk"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

const (
	// packBytes is the size of a full pack. A sweep may have to copy a whole pack to erase one chunk, so a pack must
	// fit in the disk's reserve.
	packBytes = 8 << 20
	packMagic = "sandbar pack 1\n"
)

// A store holds the chunks of one sandbox and its forks.
//
// The index names a chunk only once the chunk's pack is synced. Until then the chunk is pending, and only this process
// knows of it.
type store struct {
	db    *DB
	id    string
	users int // guarded by db.mu

	mu        sync.RWMutex
	pins      map[*Pin]struct{}
	recorders map[*PinRecorder]struct{}
	pending   map[sandbox.Hash]location
	claims    []claim  // on the shared packs that hold pending chunks
	pack      uint64   // the pack being filled, or 0
	size      uint32   // the length of that pack
	named     bool     // whether the pack's directory entry is durable
	file      vfs.File // open only while chunks are pending
}

func (s *store) dir() string { return s.db.fs.PathJoin(s.db.dir, s.id) }

func packName(pack uint64) string { return fmt.Sprintf("%016x.pack", pack) }

func (s *store) path(pack uint64) string {
	if (location{Pack: pack}).inSharedPack() {
		return s.db.shared.path(pack)
	}
	return s.db.fs.PathJoin(s.dir(), packName(pack))
}

func (s *store) key(h sandbox.Hash) []byte { return append([]byte("c/"+s.id+"/"), h[:]...) }

// find returns where a chunk is, whether pending or indexed. The caller must hold s.mu.
func (s *store) find(h sandbox.Hash) (location, bool, error) {
	if p, ok := s.pending[h]; ok {
		return p, true, nil
	}
	value, err := s.db.get(s.key(h))
	if value == nil {
		return location{}, false, err
	}
	p, err := parseLocation(value)
	return p, err == nil, err
}

func (s *store) readRecord(p location) ([]byte, error) {
	f, err := s.db.fs.Open(s.path(p.Pack))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	record := make([]byte, p.Length)
	_, err = f.ReadAt(record, int64(p.Offset))
	return record, err
}

// get reads and verifies a chunk. The caller must hold s.mu, so that a sweep cannot move the chunk meanwhile.
func (s *store) get(h sandbox.Hash) (Chunk, []byte, error) {
	p, ok, err := s.find(h)
	if err != nil {
		return Chunk{}, nil, err
	}
	if !ok {
		return Chunk{}, nil, Lost(s.id, h, fs.ErrNotExist)
	}
	record, err := s.readRecord(p)
	if err != nil {
		return Chunk{}, nil, errors.Join(Lost(s.id, h, errors.New("its pack cannot be read")), err)
	}
	c, err := Parse(h, record)
	if err != nil {
		return Chunk{}, nil, Lost(s.id, h, err)
	}
	return c, record, nil
}

// Lost is the error for a chunk of which there is no good copy.
func Lost(store string, h sandbox.Hash, why error) error {
	return sandbox.Corrupt.Errorf(
		"chunk %.12s of store %s is lost (%v); write the file again or restore a snapshot",
		h,
		store,
		why,
	)
}

// add appends a record to a pack. The caller must hold s.mu for writing.
func (s *store) add(r Record) (err error) {
	h := r.Hash
	record := r.Bytes
	hasRefs := r.HasRefs
	if len(record) <= maxSharedRecord && len(s.pending) < maxSharedPending {
		p, err := s.db.shared.add(r, &s.claims)
		if err == nil {
			s.pending[h] = p
		}
		return err
	}
	if s.size >= packBytes {
		if err := s.seal(); err != nil {
			return err
		}
	}
	if s.pack == 0 {
		if err := disk.MkdirAll(s.db.fs, s.dir()); err != nil {
			return err
		}
		s.pack = rand.Uint64() | 1
		s.size = 0
		s.named = false
	}
	if s.file == nil {
		if s.file, err = s.db.fs.OpenReadWrite(s.path(s.pack), vfs.WriteCategoryUnspecified); err != nil {
			s.file = nil
			return err
		}
	}
	if s.size == 0 {
		if _, err := s.file.WriteAt([]byte(packMagic), 0); err != nil {
			return err
		}
		s.size = uint32(len(packMagic))
	}
	if _, err := s.file.WriteAt(record, int64(s.size)); err != nil {
		return err
	}
	s.pending[h] = location{Pack: s.pack, Offset: s.size, Length: uint32(len(record)), HasRefs: hasRefs}
	s.size += uint32(len(record))
	return nil
}

// sync makes the pending chunks durable. The caller must hold s.mu for writing.
func (s *store) sync() error {
	if s.file == nil && len(s.claims) == 0 {
		return nil
	}
	defer s.db.shared.release(&s.claims)
	err := s.db.shared.sync(s.claims)
	if s.file != nil {
		err = errors.Join(err, s.file.SyncData(), s.file.Close())
		s.file = nil
		if err == nil && !s.named {
			err = disk.SyncDir(s.db.fs, s.dir())
			s.named = true
		}
	}
	if err == nil {
		err = s.db.write(func(b *pebble.Batch) {
			for h, p := range s.pending {
				b.Set(s.key(h), p.encode(), nil)
			}
		})
	}
	if err != nil {
		// A second fsync would not bring back the lost pages. Every pin is marked, so that no commit relies on them.
		s.pack = 0
		s.size = 0
		for pin := range s.pins {
			pin.lost = err
		}
	}
	s.pending = map[sandbox.Hash]location{}
	return err
}

// abandon drops the pending chunks after the last pin is released. The caller must hold s.mu for writing.
func (s *store) abandon() {
	if s.file != nil {
		s.file.Close()
		s.file = nil
	}
	// If the erasure fails, the first compaction after a restart makes up for it.
	s.db.shared.erase(slices.Collect(maps.Values(s.pending)))
	s.db.shared.release(&s.claims)
	clear(s.pending)
}

// seal syncs the current pack, and lets the next chunk start another.
func (s *store) seal() error {
	err := s.sync()
	s.pack = 0
	s.size = 0
	return err
}

package chunks

import (
	"github.com/sandbar-edge/sandbar/internal/disk"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A Pin is a handle on a store. No sweep removes a chunk that was put or held
// through it, nor anything that such a chunk refers to, until it is released.
type Pin struct {
	s *store
	// Both are guarded by s.mu.
	held map[sandbox.Hash]struct{}
	lost error
}

// Pin opens a store, which need not exist yet, and holds the given chunks.
func (db *DB) Pin(id string, hold ...sandbox.Hash) *Pin {
	db.mu.Lock()
	s := db.stores[id]
	if s == nil {
		s = &store{db: db, id: id, pins: map[*Pin]struct{}{}, pending: map[sandbox.Hash]place{}}
		db.stores[id] = s
	}
	s.users++
	db.mu.Unlock()

	p := &Pin{s: s, held: map[sandbox.Hash]struct{}{}}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pins[p] = struct{}{}
	for _, h := range hold {
		p.hold(h)
	}
	return p
}

func (p *Pin) hold(h sandbox.Hash) {
	p.held[h] = struct{}{}
	if p.s.spared != nil {
		p.s.spared[h] = struct{}{}
	}
}

// Another returns a new pin on the same store.
func (p *Pin) Another(hold ...sandbox.Hash) Handle { return p.s.db.Pin(p.s.id, hold...) }

// Hold adds a chunk, which some other pin or root must be keeping.
func (p *Pin) Hold(h sandbox.Hash) {
	p.s.mu.Lock()
	defer p.s.mu.Unlock()
	p.hold(h)
}

// Release ends the pin.
func (p *Pin) Release() {
	s := p.s
	s.mu.Lock()
	_, live := s.pins[p]
	delete(s.pins, p)
	if len(s.pins) == 0 && s.file != nil { // nobody wants what is pending
		s.file.Close()
		s.file = nil
		clear(s.pending)
	}
	s.mu.Unlock()
	if !live {
		return
	}
	s.db.mu.Lock()
	defer s.db.mu.Unlock()
	if s.users--; s.users == 0 {
		delete(s.db.stores, s.id)
	}
}

// Get reads a chunk and verifies it.
func (p *Pin) Get(h sandbox.Hash) (Chunk, error) {
	p.s.mu.RLock()
	defer p.s.mu.RUnlock()
	return p.s.get(h)
}

// Put stores a chunk, unless the store has it intact. It is durable after Sync.
func (p *Pin) Put(c Chunk) (sandbox.Hash, error) {
	s, h := p.s, c.Hash()
	p.Hold(h)
	if _, err := p.Get(h); err == nil {
		return h, nil
	}
	record := c.record(h)
	s.mu.Lock()
	err := s.add(h, record, len(c.Refs) > 0)
	s.mu.Unlock()

	s.db.mu.Lock()
	s.db.written += int64(len(record))
	s.db.mu.Unlock()
	return h, disk.Explain(err)
}

// Sync makes every chunk put so far durable. It fails if any chunk of the store
// was lost while this pin was held.
func (p *Pin) Sync() error {
	p.s.mu.Lock()
	defer p.s.mu.Unlock()
	p.s.sync() // a failure marks every pin
	return disk.Explain(p.lost)
}

// Lost fails like Sync, but does not sync.
func (p *Pin) Lost() error {
	p.s.mu.RLock()
	defer p.s.mu.RUnlock()
	return disk.Explain(p.lost)
}

// Admit refuses n more bytes if the disk is nearly full.
func (p *Pin) Admit(n int64) error { return p.s.db.guard.Admit(n) }

// A Handle is a Pin on disk, or a Memory.
type Handle interface {
	Get(sandbox.Hash) (Chunk, error)
	Put(Chunk) (sandbox.Hash, error)
	Hold(sandbox.Hash)
	Admit(n int64) error
	Sync() error
	Lost() error
	Another(hold ...sandbox.Hash) Handle
	Release()
}

package chunks

import (
	"maps"
	"slices"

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
		s = &store{
			db:      db,
			id:      id,
			pins:    map[*Pin]struct{}{},
			notes:   map[*Note]struct{}{},
			pending: map[sandbox.Hash]place{},
		}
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
	for n := range p.s.notes {
		n.held[h] = struct{}{}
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
	if len(s.pins) == 0 && len(s.pending) > 0 {
		s.abandon()
	}
	s.mu.Unlock()
	if !live {
		return
	}
	s.db.mu.Lock()
	defer s.db.mu.Unlock()
	s.users--
	if s.users == 0 {
		delete(s.db.stores, s.id)
	}
}

// Get reads a chunk and verifies it.
func (p *Pin) Get(h sandbox.Hash) (Chunk, error) {
	p.s.mu.RLock()
	defer p.s.mu.RUnlock()
	c, _, err := p.s.get(h)
	return c, err
}

// Record is Get for a chunk that is to be passed on.
func (p *Pin) Record(h sandbox.Hash) (Record, Chunk, error) {
	p.s.mu.RLock()
	defer p.s.mu.RUnlock()
	c, record, err := p.s.get(h)
	return Record{h, record, len(c.Refs) > 0}, c, err
}

// Has reports whether the store has a chunk, intact or not, and whether that refers
// to others.
func (p *Pin) Has(h sandbox.Hash) (has, hasRefs bool) {
	p.s.mu.RLock()
	defer p.s.mu.RUnlock()
	place, has, _ := p.s.find(h)
	return has, place.HasRefs
}

// Put stores a chunk, unless the store has it intact. It is durable after Sync.
func (p *Pin) Put(c Chunk) (sandbox.Hash, error) {
	h := c.Hash()
	return h, p.put(h, func() Record { return c.record(h) })
}

// PutRecord is Put for a chunk that is encoded already.
func (p *Pin) PutRecord(r Record) error { return p.put(r.Hash, func() Record { return r }) }

func (p *Pin) put(h sandbox.Hash, encode func() Record) error {
	s := p.s
	p.Hold(h)
	if has, _ := p.Has(h); has {
		if _, err := p.Get(h); err == nil {
			return nil
		}
	}
	record := encode()
	s.mu.Lock()
	err := s.add(record)
	s.mu.Unlock()

	s.db.mu.Lock()
	s.db.written += int64(len(record.Bytes))
	s.db.mu.Unlock()
	return disk.Explain(err)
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

// A Note collects all that is pinned in a store at any time while it is open.
type Note struct {
	pin  *Pin
	held map[sandbox.Hash]struct{} // guarded by the store's mutex
}

// Note opens one.
func (db *DB) Note(id string) *Note {
	n := &Note{pin: db.Pin(id), held: map[sandbox.Hash]struct{}{}}
	s := n.pin.s
	s.mu.Lock()
	defer s.mu.Unlock()
	for p := range s.pins {
		maps.Copy(n.held, p.held)
	}
	s.notes[n] = struct{}{}
	return n
}

// Held returns what has been pinned so far.
func (n *Note) Held() []sandbox.Hash {
	n.pin.s.mu.RLock()
	defer n.pin.s.mu.RUnlock()
	return slices.Collect(maps.Keys(n.held))
}

// Close ends the note.
func (n *Note) Close() {
	n.pin.s.mu.Lock()
	delete(n.pin.s.notes, n)
	n.pin.s.mu.Unlock()
	n.pin.Release()
}

// A Handle is a Pin on disk, one that also reaches replicas, a Memory or a File.
type Handle interface {
	Get(sandbox.Hash) (Chunk, error)
	Put(Chunk) (sandbox.Hash, error)
	PutRecord(Record) error
	Hold(sandbox.Hash)
	Admit(n int64) error
	Sync() error
	Lost() error
	Another(hold ...sandbox.Hash) Handle
	Release()
}

package chunks

import (
	"maps"
	"slices"

	"github.com/sandbar-edge/sandbar/internal/disk"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A Pin is a handle on a store. Until the Pin is released, no sweep removes a chunk that was put or held through it,
// nor any chunk that such a chunk reaches.
type Pin struct {
	s *store
	// s.mu guards held and lost.
	held map[sandbox.Hash]struct{}
	lost error
}

// Pin opens a store, which need not exist yet, and holds the given chunks.
func (db *DB) Pin(id string, hold ...sandbox.Hash) *Pin {
	db.mu.Lock()
	s := db.stores[id]
	if s == nil {
		s = &store{
			db:        db,
			id:        id,
			pins:      map[*Pin]struct{}{},
			recorders: map[*PinRecorder]struct{}{},
			pending:   map[sandbox.Hash]location{},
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
	for n := range p.s.recorders {
		n.held[h] = struct{}{}
	}
}

// Another returns a new pin on the same store.
func (p *Pin) Another(hold ...sandbox.Hash) Handle { return p.s.db.Pin(p.s.id, hold...) }

// Hold adds a chunk to the pin. Another pin or a root must be keeping the chunk alive during the call.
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

// Get reads a chunk and verifies its hash.
func (p *Pin) Get(h sandbox.Hash) (Chunk, error) {
	p.s.mu.RLock()
	defer p.s.mu.RUnlock()
	c, _, err := p.s.get(h)
	return c, err
}

// Record is like Get, and also returns the chunk's record, for sending to another node.
func (p *Pin) Record(h sandbox.Hash) (Record, Chunk, error) {
	p.s.mu.RLock()
	defer p.s.mu.RUnlock()
	c, record, err := p.s.get(h)
	return Record{h, record, len(c.Refs) > 0}, c, err
}

// Has reports whether the store has a chunk, intact or not, and whether the chunk refers to others.
func (p *Pin) Has(h sandbox.Hash) (has, hasRefs bool) {
	p.s.mu.RLock()
	defer p.s.mu.RUnlock()
	loc, has, _ := p.s.find(h)
	return has, loc.HasRefs
}

// Put stores a chunk, unless the store already has it intact. The chunk is durable after the next Sync.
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
	// A failure is recorded in the lost field of every pin.
	p.s.sync()
	return disk.Explain(p.lost)
}

// Lost returns the error that Sync would return for chunks that are already lost. It does not sync.
func (p *Pin) Lost() error {
	p.s.mu.RLock()
	defer p.s.mu.RUnlock()
	return disk.Explain(p.lost)
}

// Admit refuses n more bytes if the disk is nearly full.
func (p *Pin) Admit(n int64) error { return p.s.db.guard.Admit(n) }

// A PinRecorder collects every chunk that is pinned in a store at any time while the recorder is open.
type PinRecorder struct {
	pin  *Pin
	held map[sandbox.Hash]struct{} // guarded by the store's mutex
}

// RecordPins opens a PinRecorder on a store.
func (db *DB) RecordPins(id string) *PinRecorder {
	n := &PinRecorder{pin: db.Pin(id), held: map[sandbox.Hash]struct{}{}}
	s := n.pin.s
	s.mu.Lock()
	defer s.mu.Unlock()
	for p := range s.pins {
		maps.Copy(n.held, p.held)
	}
	s.recorders[n] = struct{}{}
	return n
}

// Held returns the chunks that have been pinned so far.
func (n *PinRecorder) Held() []sandbox.Hash {
	n.pin.s.mu.RLock()
	defer n.pin.s.mu.RUnlock()
	return slices.Collect(maps.Keys(n.held))
}

// Close stops the recording.
func (n *PinRecorder) Close() {
	n.pin.s.mu.Lock()
	delete(n.pin.s.recorders, n)
	n.pin.s.mu.Unlock()
	n.pin.Release()
}

// A Handle reads and writes the chunks of a store; Pin documents its methods. The implementations are Pin, Memory,
// File, and wrappers that add replication or limits.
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

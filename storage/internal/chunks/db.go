package chunks

import (
	"encoding/binary"
	"fmt"
	"log/slog"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sandbar-edge/sandbar/internal/disk"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// formatVersion covers the index, the packs and the trees inside them.
const formatVersion = 1

// A DB is all the stores of one node.
type DB struct {
	fs    vfs.FS
	dir   string
	index *pebble.DB
	guard *disk.Guard

	// gate is shared by every use of the index, so that Close can wait for them.
	gate   sync.RWMutex
	closed bool

	mu      sync.Mutex
	stores  map[string]*store // those with a pin
	written int64             // since the last call of Written
}

// Open opens the stores under dir.
func Open(fs vfs.FS, dir string, guard *disk.Guard, log *slog.Logger) (*DB, error) {
	index, err := disk.OpenDB(fs, fs.PathJoin(dir, "index"), formatVersion, log)
	if err != nil {
		return nil, err
	}
	db := &DB{fs: fs, dir: fs.PathJoin(dir, "packs"), index: index, guard: guard, stores: map[string]*store{}}
	if err := disk.MkdirAll(fs, db.dir); err != nil {
		index.Close()
		return nil, err
	}
	return db, nil
}

// Close closes the index. Whatever is still under way fails.
func (db *DB) Close() error {
	db.gate.Lock()
	defer db.gate.Unlock()
	db.closed = true
	return db.index.Close()
}

func (db *DB) withIndex(use func(*pebble.DB) error) error {
	db.gate.RLock()
	defer db.gate.RUnlock()
	if db.closed {
		return sandbox.Unavailable.Errorf("the node is shutting down; try again")
	}
	return use(db.index)
}

func (db *DB) get(key []byte) (value []byte, err error) {
	err = db.withIndex(func(index *pebble.DB) error {
		value, err = disk.Get(index, key)
		return err
	})
	return value, err
}

// write applies a batch to the index, durably.
func (db *DB) write(fill func(*pebble.Batch)) error {
	db.guard.Free()
	return db.withIndex(func(index *pebble.DB) error {
		batch := index.NewBatch()
		defer batch.Close()
		fill(batch)
		return batch.Commit(pebble.Sync)
	})
}

// Stores names every store on disk.
func (db *DB) Stores() ([]string, error) { return db.fs.List(db.dir) }

// Written returns how many bytes were added to packs since it was last called.
func (db *DB) Written() int64 {
	db.mu.Lock()
	defer db.mu.Unlock()
	n := db.written
	db.written = 0
	return n
}

// Head returns the root that SetHead last saved for a store.
func (db *DB) Head(id string) (h sandbox.Hash, err error) {
	value, err := db.get([]byte("h/" + id))
	copy(h[:], value)
	return h, err
}

// SetHead saves the root of a store that belongs to this node alone.
func (db *DB) SetHead(id string, h sandbox.Hash) error {
	return db.write(func(b *pebble.Batch) { b.Set([]byte("h/"+id), h[:], nil) })
}

// A place is where a chunk's record lies. It is the value in the index.
type place struct {
	Pack    uint64
	Offset  uint32
	Length  uint32
	HasRefs bool
}

func (p place) encode() []byte {
	out, _ := binary.Append(nil, binary.BigEndian, p)
	return out
}

func parsePlace(value []byte) (p place, err error) {
	if _, err := binary.Decode(value, binary.BigEndian, &p); err != nil || p.Length > 2*maxChunk {
		return p, fmt.Errorf("damaged index entry %x", value)
	}
	return p, nil
}

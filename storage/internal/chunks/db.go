package chunks

import (
	"encoding/binary"
	"fmt"
	"log/slog"
	"maps"
	"slices"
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

	shared    sharedPacks
	repacking sync.Mutex // held while a pack is rewritten, since the disk's reserve fits only one

	// gate is read-locked by every use of the index, so that Close can wait for them all.
	gate   sync.RWMutex
	closed bool

	mu      sync.Mutex
	stores  map[string]*store // the stores that have a Pin
	written int64             // bytes since the last call of Written
}

// Open opens the stores under dir.
func Open(fs vfs.FS, dir string, guard *disk.Guard, log *slog.Logger) (*DB, error) {
	index, err := disk.OpenDB(fs, fs.PathJoin(dir, "index"), formatVersion, log)
	if err != nil {
		return nil, err
	}
	db := &DB{fs: fs, dir: fs.PathJoin(dir, "packs"), index: index, guard: guard, stores: map[string]*store{}}
	db.shared = sharedPacks{fs: fs, dir: fs.PathJoin(dir, "packs", sharedDir), busy: map[uint64]*sharedPack{}}
	if err := disk.MkdirAll(fs, db.shared.dir); err != nil {
		index.Close()
		return nil, err
	}
	return db, nil
}

// Close closes the index. Operations that are still under way fail.
func (db *DB) Close() error {
	db.gate.Lock()
	defer db.gate.Unlock()
	db.closed = true
	db.shared.seal()
	return db.index.Close()
}

func (db *DB) withIndex(use func(*pebble.DB) error) error {
	db.gate.RLock()
	defer db.gate.RUnlock()
	if db.closed {
		return sandbox.ErrShuttingDown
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
func (db *DB) Stores() ([]string, error) {
	// A crash may have left packs that the index does not name, so the directories count too.
	stores, err := db.fs.List(db.dir)
	if err != nil {
		return nil, err
	}
	stores = slices.DeleteFunc(stores, func(name string) bool { return name == sharedDir })
	err = db.withIndex(func(index *pebble.DB) error {
		it, err := index.NewIter(&pebble.IterOptions{LowerBound: []byte("c/"), UpperBound: []byte("c0")})
		if err != nil {
			return err
		}
		for valid := it.First(); valid; {
			id, _ := parseKey(it.Key())
			stores, valid = append(stores, id), it.SeekGE([]byte("c/"+id+"0"))
		}
		return it.Close()
	})
	slices.Sort(stores)
	return slices.Compact(stores), err
}

// parseKey splits a key of the index, which is "c/", the store's name, "/" and the chunk's hash.
func parseKey(key []byte) (store string, h sandbox.Hash) {
	return string(key[2 : len(key)-len(h)-1]), sandbox.Hash(key[len(key)-len(h):])
}

// scan calls each for every chunk whose key starts with prefix, which must end in "/".
func (db *DB) scan(prefix string, each func(key []byte, p location)) error {
	return db.withIndex(func(index *pebble.DB) error {
		it, err := index.NewIter(
			&pebble.IterOptions{LowerBound: []byte(prefix), UpperBound: []byte(prefix[:len(prefix)-1] + "0")},
		)
		if err != nil {
			return err
		}
		defer it.Close()
		for it.First(); it.Valid(); it.Next() {
			p, err := parseLocation(it.Value())
			if err != nil {
				return err
			}
			each(it.Key(), p)
		}
		return it.Error()
	})
}

// Sizes returns the bytes that each store's chunks take. It reads all of the index.
func (db *DB) Sizes() (map[string]int64, error) {
	sizes := map[string]int64{}
	err := db.scan("c/", func(key []byte, p location) {
		store, _ := parseKey(key)
		sizes[store] += int64(len(key)) + int64(p.Length)
	})
	db.mu.Lock()
	open := slices.Collect(maps.Values(db.stores))
	db.mu.Unlock()
	for _, s := range open {
		s.mu.RLock()
		for _, p := range s.pending {
			sizes[s.id] += int64(p.Length)
		}
		s.mu.RUnlock()
	}
	return sizes, err
}

// Free returns how many bytes users may still write.
func (db *DB) Free() int64 { return db.guard.Free() }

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

// A location says where a chunk's record is. It is the value in the index.
type location struct {
	Pack    uint64 // odd for a store's own pack, and even for a shared pack
	Offset  uint32
	Length  uint32
	HasRefs bool
}

func (p location) inSharedPack() bool { return p.Pack%2 == 0 }

func (p location) encode() []byte {
	order := binary.BigEndian
	out := append(
		order.AppendUint32(order.AppendUint32(order.AppendUint64(make([]byte, 0, 17), p.Pack), p.Offset), p.Length),
		0,
	)
	if p.HasRefs {
		out[16] = 1
	}
	return out
}

func parseLocation(value []byte) (location, error) {
	order := binary.BigEndian
	if len(value) != 17 || order.Uint32(value[12:]) > 2*maxChunk {
		return location{}, fmt.Errorf("damaged index entry %x", value)
	}
	return location{order.Uint64(value), order.Uint32(value[8:]), order.Uint32(value[12:]), value[16] != 0}, nil
}

package chunks

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sandbar-edge/sandbar/internal/disk"
)

const (
	// sharedDir is the directory of the shared packs. No store can have this name.
	sharedDir = "_common"
	// The first maxSharedPending records of a commit go to a shared pack, if they have at most maxSharedRecord bytes
	// each. A larger commit is worth a sync of its own.
	maxSharedRecord  = 16 << 10
	maxSharedPending = 64
)

// sharedPacks are the packs that all stores share. Many small commits thus need only one sync between them, and a small
// sandbox needs no file of its own. A dead chunk is overwritten with zeros in place, and Compact rewrites a pack that
// is mostly zeros.
type sharedPacks struct {
	fs     vfs.FS
	dir    string
	erased atomic.Int64 // bytes erased since the last compaction
	size   atomic.Int64 // live bytes at the last compaction, or 0 before the first

	mu      sync.Mutex
	current *sharedPack
	busy    map[uint64]*sharedPack // the current pack, and the packs with claims
}

type sharedPack struct {
	id     uint64
	file   vfs.File
	size   uint32 // sharedPacks.mu guards size and claims
	claims int

	syncing sync.Mutex
	synced  uint32
	failed  error
}

// A claim keeps a shared pack open while it holds chunks of one store that are not in the index yet.
type claim struct {
	pack *sharedPack
	end  uint32
}

func (c *sharedPacks) path(pack uint64) string { return c.fs.PathJoin(c.dir, packName(pack)) }

func (c *sharedPacks) add(r Record, claims *[]claim) (location, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current == nil || c.current.size >= packBytes {
		if err := c.start(); err != nil {
			return location{}, err
		}
	}
	pack := c.current
	if _, err := pack.file.WriteAt(r.Bytes, int64(pack.size)); err != nil {
		return location{}, err
	}
	p := location{pack.id, pack.size, uint32(len(r.Bytes)), r.HasRefs}
	pack.size += p.Length
	if n := len(*claims); n > 0 && (*claims)[n-1].pack == pack {
		(*claims)[n-1].end = pack.size
	} else {
		*claims = append(*claims, claim{pack, pack.size})
		pack.claims++
	}
	return p, nil
}

// start begins a new current pack. The caller must hold c.mu.
func (c *sharedPacks) start() (err error) {
	c.retire()
	pack := &sharedPack{id: rand.Uint64() &^ 1, size: uint32(len(packMagic))}
	if pack.file, err = c.fs.OpenReadWrite(c.path(pack.id), vfs.WriteCategoryUnspecified); err != nil {
		return err
	}
	if _, err = pack.file.WriteAt([]byte(packMagic), 0); err == nil {
		err = disk.SyncDir(c.fs, c.dir)
	}
	if err != nil {
		return errors.Join(err, pack.file.Close(), c.fs.Remove(c.path(pack.id)))
	}
	c.current = pack
	c.busy[pack.id] = pack
	return nil
}

// retire stops adding to the current pack. The caller must hold c.mu.
func (c *sharedPacks) retire() {
	if pack := c.current; pack != nil {
		c.current = nil
		c.closeIfIdle(pack)
	}
}

func (c *sharedPacks) closeIfIdle(pack *sharedPack) {
	if pack.claims == 0 && pack != c.current {
		pack.file.Close()
		delete(c.busy, pack.id)
	}
}

// seal lets the next record start another pack.
func (c *sharedPacks) seal() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.retire()
}

// sync makes the records under some claims durable. Callers that wait during one sync all share the next.
func (c *sharedPacks) sync(claims []claim) (err error) {
	for _, claim := range claims {
		pack := claim.pack
		pack.syncing.Lock()
		if pack.synced < claim.end && pack.failed == nil {
			c.mu.Lock()
			size := pack.size
			c.mu.Unlock()
			pack.failed = pack.file.SyncData()
			if pack.failed == nil {
				pack.synced = size
			} else {
				// A second sync would not bring back the pages that were lost, so the pack takes no more records.
				c.seal()
			}
		}
		if pack.synced < claim.end {
			err = pack.failed
		}
		pack.syncing.Unlock()
	}
	return err
}

func (c *sharedPacks) release(claims *[]claim) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, claim := range *claims {
		claim.pack.claims--
		c.closeIfIdle(claim.pack)
	}
	*claims = nil
}

// erase overwrites the given records with zeros, if they are in shared packs. It keeps their lengths, so that a pack
// can still be scanned. It does not sync, because the first compaction after a crash erases whatever has come back.
func (c *sharedPacks) erase(locations []location) (failures error) {
	byPack := map[uint64][]location{}
	for _, p := range locations {
		if p.inSharedPack() {
			byPack[p.Pack] = append(byPack[p.Pack], p)
		}
	}
	for pack, locations := range byPack {
		if _, err := c.fs.Stat(c.path(pack)); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		f, err := c.fs.OpenReadWrite(c.path(pack), vfs.WriteCategoryUnspecified)
		if err != nil {
			return err
		}
		for _, p := range locations {
			blank := make([]byte, max(p.Length, recordHeader))
			binary.BigEndian.PutUint32(blank[32:], uint32(len(blank)-recordHeader))
			_, err := f.WriteAt(blank, int64(p.Offset))
			failures = errors.Join(failures, err)
			c.erased.Add(int64(p.Length))
		}
		f.Close()
	}
	return failures
}

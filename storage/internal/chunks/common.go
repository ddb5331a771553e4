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
	// commonDir cannot be the name of a store.
	commonDir = "_common"
	// The first small records of each commit go to a common pack. A commit with more
	// is worth a sync of its own.
	maxCommonRecord  = 16 << 10
	maxCommonPending = 64
)

// common is the packs that all stores share, so that many small commits take one
// sync between them, and a small sandbox takes no file. A dead chunk is overwritten
// with zeros where it lies, and a pack that is mostly zeros is rewritten.
type common struct {
	fs     vfs.FS
	dir    string
	erased atomic.Int64 // since the last compaction
	size   atomic.Int64 // at the last compaction, or 0 before the first

	mu      sync.Mutex
	current *commonPack
	busy    map[uint64]*commonPack // the current one, and those with claims
}

type commonPack struct {
	id     uint64
	file   vfs.File
	size   uint32 // guarded by common.mu, like claims
	claims int

	syncing sync.Mutex
	synced  uint32
	failed  error
}

// A claim is a store's on a pack that has chunks of its which the index does not name yet.
type claim struct {
	pack *commonPack
	end  uint32
}

func (c *common) path(pack uint64) string { return c.fs.PathJoin(c.dir, packName(pack)) }

func (c *common) add(r Record, claims *[]claim) (place, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current == nil || c.current.size >= packBytes {
		if err := c.start(); err != nil {
			return place{}, err
		}
	}
	pack := c.current
	if _, err := pack.file.WriteAt(r.Bytes, int64(pack.size)); err != nil {
		return place{}, err
	}
	p := place{pack.id, pack.size, uint32(len(r.Bytes)), r.HasRefs}
	pack.size += p.Length
	if n := len(*claims); n > 0 && (*claims)[n-1].pack == pack {
		(*claims)[n-1].end = pack.size
	} else {
		*claims = append(*claims, claim{pack, pack.size})
		pack.claims++
	}
	return p, nil
}

// start needs c.mu.
func (c *common) start() (err error) {
	c.retire()
	pack := &commonPack{id: rand.Uint64() &^ 1, size: uint32(len(packMagic))}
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

// retire needs c.mu.
func (c *common) retire() {
	if pack := c.current; pack != nil {
		c.current = nil
		c.closeIfIdle(pack)
	}
}

func (c *common) closeIfIdle(pack *commonPack) {
	if pack.claims == 0 && pack != c.current {
		pack.file.Close()
		delete(c.busy, pack.id)
	}
}

// seal lets the next record start another pack.
func (c *common) seal() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.retire()
}

// sync makes what was added under some claims durable. Those who wait for one sync
// share the next.
func (c *common) sync(claims []claim) (err error) {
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
			} else { // a second sync would not bring the pages back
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

func (c *common) release(claims *[]claim) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, claim := range *claims {
		claim.pack.claims--
		c.closeIfIdle(claim.pack)
	}
	*claims = nil
}

// erase overwrites those of some records that are in common packs, but for their
// lengths. It does not sync: what a crash brings back, the first compaction finds.
func (c *common) erase(places []place) (failures error) {
	byPack := map[uint64][]place{}
	for _, p := range places {
		if p.common() {
			byPack[p.Pack] = append(byPack[p.Pack], p)
		}
	}
	for pack, places := range byPack {
		if _, err := c.fs.Stat(c.path(pack)); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		f, err := c.fs.OpenReadWrite(c.path(pack), vfs.WriteCategoryUnspecified)
		if err != nil {
			return err
		}
		for _, p := range places {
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

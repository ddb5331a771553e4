package disk

import (
	"errors"
	"sync"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// Reserve is kept free for the Raft log, the index, the audit log and the
// sweep, so that a full node can still read, run and delete. The ballast is as
// large, and stands in for it when another program fills the disk.
const Reserve = 32 << 20

// No disk takes in plenty within plentyFor.
const plenty, plentyFor = 4 << 30, 50 * time.Millisecond

// A Guard refuses users' writes before the disk is full.
type Guard struct {
	fs      vfs.FS
	dir     string
	mu      sync.Mutex
	ballast bool
	// Until roomy, small writes are admitted without asking the file system.
	roomy time.Time
}

// NewGuard guards the file system that holds dir.
func NewGuard(fs vfs.FS, dir string) *Guard {
	g := &Guard{fs: fs, dir: dir}
	_, err := fs.Stat(g.ballastPath())
	g.ballast = err == nil
	g.Free()
	return g
}

func (g *Guard) ballastPath() string { return g.fs.PathJoin(g.dir, "ballast") }

// Free returns how many bytes users may still write. It gives up the ballast
// when the reserve is gone, so call it before any write that must succeed.
func (g *Guard) Free() int64 {
	usage, err := g.fs.GetDiskUsage(g.dir)
	if err != nil {
		return 1 << 62 // a file system that cannot tell reports ENOSPC itself
	}
	free := int64(usage.AvailBytes)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.roomy = (time.Time{})
	if free > plenty {
		g.roomy = time.Now().Add(plentyFor)
	}
	switch {
	case g.ballast && free < Reserve/2:
		g.ballast = g.fs.Remove(g.ballastPath()) != nil
	case !g.ballast && free > 3*Reserve:
		if f, err := g.fs.Create(g.ballastPath(), vfs.WriteCategoryUnspecified); err == nil {
			g.ballast = errors.Join(f.Preallocate(0, Reserve), f.Close()) == nil
			free -= Reserve
		}
	}
	return free - Reserve
}

// Size returns that of the whole file system, or 0 if it cannot tell.
func (g *Guard) Size() int64 {
	usage, _ := g.fs.GetDiskUsage(g.dir)
	return int64(usage.TotalBytes)
}

// Admit refuses a write of n bytes that would eat into the reserve.
func (g *Guard) Admit(n int64) error {
	g.mu.Lock()
	roomy := n < Reserve && time.Now().Before(g.roomy)
	g.mu.Unlock()
	if !roomy && g.Free() < n {
		return Explain(syscall.ENOSPC)
	}
	return nil
}

// Explain turns the kernel's word for a full disk into the users' word.
func Explain(err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return sandbox.DiskFull.Errorf(
			"the node's disk is full; confirmed files are safe. Delete files or sandboxes, or give the node more space",
		)
	}
	return err
}

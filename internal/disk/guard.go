package disk

import (
	"errors"
	"sync"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// Reserve is the space that is kept free for the Raft log, the index, the audit log and sweeps, so that a full node can
// still read, run and delete. The Guard also keeps a ballast file of this size, and deletes that file if another
// program fills the disk.
const Reserve = 32 << 20

// No disk can be filled by ampleSpace bytes within ampleFor.
const ampleSpace, ampleFor = 4 << 30, 50 * time.Millisecond

// A Guard refuses users' writes before the disk is full.
type Guard struct {
	fs      vfs.FS
	dir     string
	mu      sync.Mutex
	ballast bool
	// Until ampleUntil, small writes are admitted without asking the file system.
	ampleUntil time.Time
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

// Free returns how many bytes users may still write. It deletes the ballast file if the reserve is used up, so call it
// before any write that must succeed.
func (g *Guard) Free() int64 {
	usage, err := g.fs.GetDiskUsage(g.dir)
	if err != nil {
		// If the free space is unknown, writes are admitted until the file system itself reports ENOSPC.
		return 1 << 62
	}
	free := int64(usage.AvailBytes)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.ampleUntil = (time.Time{})
	if free > ampleSpace {
		g.ampleUntil = time.Now().Add(ampleFor)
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

// Size returns the size of the whole file system, or 0 if the size is unknown.
func (g *Guard) Size() int64 {
	usage, _ := g.fs.GetDiskUsage(g.dir)
	return int64(usage.TotalBytes)
}

// Admit refuses a write of n bytes that would eat into the reserve.
func (g *Guard) Admit(n int64) error {
	g.mu.Lock()
	ample := n < Reserve && time.Now().Before(g.ampleUntil)
	g.mu.Unlock()
	if !ample && g.Free() < n {
		return Explain(syscall.ENOSPC)
	}
	return nil
}

// Explain turns the kernel's errors for a full disk into sandbox.DiskFull. It returns other errors unchanged.
func Explain(err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return sandbox.DiskFull.Errorf(
			"the node's disk is full; confirmed files are safe. Delete files or sandboxes, or give the node more space",
		)
	}
	return err
}

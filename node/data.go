package node

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sandbar-edge/sandbar/internal/disk"
	"github.com/sandbar-edge/sandbar/placement"
	"github.com/sandbar-edge/sandbar/storage"
)

// dataFormat rises whenever any format inside the data directory does. A node reads the number first, so that an
// older build refuses a newer directory before changing a byte.
const dataFormat = 2

// These are the parts of a data directory.
const (
	formatFile = "format"
	recordsDir = "raft"
	chunksDir  = "chunks"
)

// checkFormat refuses a directory that this build cannot read, and reports whether the directory has yet to be marked
// with dataFormat. Older formats are read as they are, and a VM's disk is converted when the VM next starts.
func checkFormat(fs vfs.FS, dir string) (unmarked bool, _ error) {
	f, err := fs.Open(fs.PathJoin(dir, formatFile))
	if errors.Is(err, os.ErrNotExist) {
		return true, nil
	}
	if err != nil {
		return false, fmt.Errorf("%w; give --data a directory that user %d owns", err, os.Geteuid())
	}
	defer f.Close()
	var format int
	if _, err := fmt.Fscanf(f, "sandbar data %d", &format); err != nil {
		return false, fmt.Errorf("%s has a file %q that is not Sandbar's; "+
			"give --data a directory of the node's own", dir, formatFile)
	}
	if format > dataFormat {
		return false, fmt.Errorf("the data directory %s has format %d and this build reads format %d, "+
			"so it was left as it is; upgrade sandbar", dir, format, dataFormat)
	}
	return format < dataFormat, nil
}

// lockData creates the data directory if needed, locks it, and marks it with dataFormat.
func lockData(fs vfs.FS, dir string) (io.Closer, error) {
	unmarked, err := checkFormat(fs, dir)
	if err != nil {
		return nil, err
	}
	if err := disk.MkdirAll(fs, dir); err != nil {
		const format = "make the data directory: %w; give --data one that user %d may write to"
		return nil, fmt.Errorf(format, err, os.Geteuid())
	}
	lock, err := fs.Lock(fs.PathJoin(dir, "lock"))
	if err != nil {
		return nil, fmt.Errorf("lock the data directory %s, which another node may be using: %w", dir, err)
	}
	if !unmarked {
		return lock, nil
	}
	mark := fmt.Appendf(nil, "sandbar data %d\n", dataFormat)
	if err := disk.Replace(fs, fs.PathJoin(dir, formatFile), mark); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return lock, nil
}

// processLockOf returns an ID for a data directory's lock file, which is unique among all machines and their boots.
// It returns "" if the ID cannot be read.
func processLockOf(fs vfs.FS, dir string) string {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	var lock syscall.Stat_t
	if fs != vfs.Default || err != nil || syscall.Stat(filepath.Join(dir, "lock"), &lock) != nil {
		return ""
	}
	return fmt.Sprintf("%s/%d/%d", bytes.TrimSpace(boot), lock.Dev, lock.Ino)
}

// A Recovery has at most one field set.
type Recovery struct {
	// Quorum makes the node the only voter of a cluster with a new ID.
	Quorum bool
	// Follow makes the node forget its Raft log, keep its files, and belong to the cluster with this ID.
	Follow string
	// Audit empties the node's audit log.
	Audit bool
}

// Recover repairs the data directory of a stopped node. It uses only DataDir and Log of cfg.
func Recover(cfg Config, r Recovery) (placement.LogPosition, error) {
	fs := vfs.Default
	records := filepath.Join(cfg.DataDir, recordsDir)
	if err := checkOwner(records); err != nil {
		return placement.LogPosition{}, err
	}
	lock, err := lockData(fs, cfg.DataDir)
	if err != nil {
		return placement.LogPosition{}, err
	}
	defer lock.Close()
	guard := disk.NewGuard(fs, cfg.DataDir)
	settings := placement.Config{FS: fs, Dir: records, Guard: guard, Log: cfg.Log}
	position, err := placement.Recover(settings, r.Quorum, strings.ToLower(r.Follow))
	if err == nil && r.Audit {
		chunks := filepath.Join(cfg.DataDir, chunksDir)
		err = storage.ClearLocal(storage.Config{FS: fs, Dir: chunks, Guard: guard, Log: cfg.Log})
	}
	return position, err
}

// checkOwner refuses another user's directory. Files that this user wrote there would keep the node from starting.
func checkOwner(dir string) error {
	info, err := os.Stat(dir)
	if err != nil {
		return fmt.Errorf("%w; give the data directory of a node that has run", err)
	}
	if owner := info.Sys().(*syscall.Stat_t).Uid; int(owner) != os.Geteuid() {
		return fmt.Errorf("the data directory belongs to user %d; run this as that user", owner)
	}
	return nil
}

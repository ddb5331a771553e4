package layout

import (
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/vms/internal/sparse"
)

// CopyTree copies a file or a directory with its owner, mode, times, extended attributes and hard
// links. It merges directories, and otherwise leaves whatever is at the destination already.
func CopyTree(from, to string) error { return copier{}.copy(from, to) }

// A copier remembers the first copy of each file that has several names, by inode.
type copier map[uint64]string

func (c copier) copy(from, to string) error {
	var source, existing unix.Stat_t
	if err := unix.Lstat(from, &source); err != nil {
		return &os.PathError{Op: "copy", Path: from, Err: err}
	}
	isDir := source.Mode&unix.S_IFMT == unix.S_IFDIR
	if unix.Lstat(to, &existing) == nil {
		if isDir && existing.Mode&unix.S_IFMT == unix.S_IFDIR {
			return c.copyChildren(from, to)
		}
		return nil
	}
	if first := c[source.Ino]; first != "" {
		return os.Link(first, to)
	}
	if source.Nlink > 1 && !isDir {
		c[source.Ino] = to
	}
	if err := c.copyContent(from, to, &source); err != nil {
		return err
	}
	if err := copyAttributes(from, to, &source); err != nil {
		return &os.PathError{Op: "copy", Path: to, Err: err}
	}
	return nil
}

func (c copier) copyContent(from, to string, source *unix.Stat_t) error {
	switch source.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		return sparse.Copy(from, to)
	case unix.S_IFDIR:
		if err := os.Mkdir(to, 0o700); err != nil {
			return err
		}
		return c.copyChildren(from, to)
	case unix.S_IFLNK:
		target, err := os.Readlink(from)
		if err != nil {
			return err
		}
		return os.Symlink(target, to)
	}
	return os.NewSyscallError("mknod "+to, unix.Mknod(to, source.Mode, int(source.Rdev)))
}

func (c copier) copyChildren(from, to string) error {
	entries, err := os.ReadDir(from)
	for i := 0; i < len(entries) && err == nil; i++ {
		err = c.copy(from+"/"+entries[i].Name(), to+"/"+entries[i].Name())
	}
	return err
}

// copyAttributes sets the owner first, since that clears setuid bits and capabilities.
func copyAttributes(from, to string, source *unix.Stat_t) error {
	err := unix.Lchown(to, int(source.Uid), int(source.Gid))
	if err == nil && source.Mode&unix.S_IFMT != unix.S_IFLNK {
		err = errors.Join(unix.Chmod(to, source.Mode&0o7777), copyXattrs(from, to))
	}
	if err != nil {
		return err
	}
	return unix.UtimesNanoAt(unix.AT_FDCWD, to, []unix.Timespec{source.Atim, source.Mtim}, unix.AT_SYMLINK_NOFOLLOW)
}

// copyXattrs copies extended attributes, and skips any that either file system does not support.
func copyXattrs(from, to string) error {
	names := make([]byte, 4096)
	value := make([]byte, 4096) // ext4 and a volume both hold no more
	size, _ := unix.Llistxattr(from, names)
	for name := range strings.FieldsFuncSeq(string(names[:max(size, 0)]), func(r rune) bool { return r == 0 }) {
		size, err := unix.Lgetxattr(from, name, value)
		if err == nil {
			err = unix.Lsetxattr(to, name, value[:size], 0)
		}
		if err != nil && err != unix.EOPNOTSUPP && err != unix.ENODATA {
			return err
		}
	}
	return nil
}

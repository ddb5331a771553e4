package fuse

import (
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/volume"
)

// An image is the read-only file system that lies under a volume. Its paths start at ".".
type image struct {
	top *os.File
	// uncached says to drop what has been read from the kernel's cache of the image, because the mount caches it too.
	uncached bool
	// last is the file that was read last, and lastPath is its path.
	last     *os.File
	lastPath string
}

// open follows no link and stays in the image, whose content and paths a tenant chooses.
func (im *image) open(path string, flags int) (*os.File, error) {
	how := &unix.OpenHow{
		Flags:   uint64(flags | unix.O_NOFOLLOW | unix.O_CLOEXEC),
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV,
	}
	fd, err := unix.Openat2(int(im.top.Fd()), path, how)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), path), nil
}

// names lists a directory. A path that is missing or is not a directory has no names.
func (im *image) names(dir string) ([]string, error) {
	f, err := im.open(dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if err == unix.ENOENT || err == unix.ENOTDIR || err == unix.ELOOP || err == unix.EXDEV {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Readdirnames(0)
}

// stat returns a file's attributes, without the extended ones, and how many names it has.
func (im *image) stat(path string) (attr volume.Attr, names uint32, _ error) {
	f, err := im.open(path, unix.O_PATH)
	if err != nil {
		return attr, 0, err
	}
	defer f.Close()
	var st unix.Stat_t
	if err := unix.Fstat(int(f.Fd()), &st); err != nil {
		return attr, 0, err
	}
	attr = volume.Attr{Mode: st.Mode, UID: st.Uid, GID: st.Gid, ModTime: st.Mtim.Nano(), Device: uint32(st.Rdev)}
	switch attr.Type() {
	case volume.TypeFile:
		attr.Size = st.Size
	case volume.TypeSymlink:
		target := make([]byte, volume.MaxTarget)
		size, err := unix.Readlinkat(int(f.Fd()), "", target)
		if err != nil {
			return attr, 0, err
		}
		attr.Target = string(target[:size])
		attr.Size = int64(size)
	}
	return attr, uint32(st.Nlink), nil
}

// xattrs returns the extended attributes of a file or a directory, without those that a volume cannot hold.
func (im *image) xattrs(path string) (all volume.Xattrs) {
	f, err := im.open(path, unix.O_RDONLY)
	if err != nil {
		return ""
	}
	defer f.Close()
	names := make([]byte, volume.MaxXattrs)
	size, _ := unix.Flistxattr(int(f.Fd()), names)
	for name := range strings.FieldsFuncSeq(string(names[:max(size, 0)]), func(r rune) bool { return r == 0 }) {
		value := make([]byte, volume.MaxXattrs)
		size, err := unix.Fgetxattr(int(f.Fd()), name, value)
		if err != nil || isAccessList(name) || isOverlayXattr(name) {
			continue
		}
		if more := all.With(name, string(value[:size])); len(more) <= volume.MaxXattrs {
			all = more
		}
	}
	return all
}

// read fills p from a file, and fails if the file is too short.
func (im *image) read(path string, p []byte, offset int64) (err error) {
	if path != im.lastPath {
		im.closeLast()
		if im.last, err = im.open(path, unix.O_RDONLY); err != nil {
			return err
		}
		im.lastPath = path
	}
	_, err = im.last.ReadAt(p, offset)
	if im.uncached {
		unix.Fadvise(int(im.last.Fd()), offset, int64(len(p)+os.Getpagesize()-1), unix.FADV_DONTNEED)
	}
	return err
}

func (im *image) closeLast() {
	im.last.Close()
	im.last = nil
	im.lastPath = ""
}

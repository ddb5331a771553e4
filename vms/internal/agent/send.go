package agent

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A sender finds how a directory differs from an index, and sends that as pieces.
type sender struct {
	ctx   context.Context
	top   string
	index *index
	dirty map[string]doubt
	// outside says that a file may be larger than it claims, as in /proc.
	outside bool
	take    func(sandbox.Piece) error
	updates []update
	block   []byte
	// covered is the last path that was sent with all below it.
	covered *string
	// linked are the files that were sent and have other names, by inode.
	linked map[uint64]string
}

// typeOf is empty for a socket, a pipe or a device, which a tree cannot hold.
func typeOf(st *unix.Stat_t) sandbox.FileType {
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		return sandbox.TypeFile
	case unix.S_IFDIR:
		return sandbox.TypeDir
	case unix.S_IFLNK:
		return sandbox.TypeSymlink
	}
	return ""
}

func parent(file string) string { return file[:max(strings.LastIndexByte(file, '/'), 0)] }

func (s *sender) visitEach(files []string) error {
	for _, file := range files {
		if s.covered != nil && sandbox.Below(*s.covered, file) {
			continue
		}
		// Something in a directory that the node lacks is sent with the whole of that.
		for _, known := s.index.get(parent(file)); !known; _, known = s.index.get(parent(file)) {
			file = parent(file)
		}
		if err := s.visit(file, s.dirty[file] > touched, false); err != nil {
			return err
		}
	}
	return nil
}

// visit sends a path if it has changed, and with deep, whatever has below it. With fresh, the
// node has nothing there, whatever the index says.
func (s *sender) visit(file string, deep, fresh bool) error {
	was, wasDir := s.index.get(file)
	if fresh {
		was, wasDir = 0, false
	}
	var st unix.Stat_t
	name := path.Join(s.top, file)
	if err := unix.Lstat(name, &st); err != nil && err != unix.ENOENT && err != unix.ENOTDIR {
		return &os.PathError{Op: "stat", Path: name, Err: err}
	}
	var err error
	switch kind, is := typeOf(&st), stampOf(&st); {
	case kind == "":
		err = s.gone(file, was)
	case kind == sandbox.TypeDir:
		if wasDir && s.dirty[file] >= replaced {
			wasDir, err = false, s.gone(file, was)
		}
		if err == nil && (was != is || !wasDir) {
			err = s.entry(file, &st, "")
		}
		if err != nil || wasDir && !deep {
			return err
		}
		err = s.visitChildren(file, !wasDir)
	case was == is && s.dirty[file] < replaced:
	case kind == sandbox.TypeSymlink:
		if target, failure := os.Readlink(name); failure == nil {
			err = s.entry(file, &st, target)
		}
	default:
		err = s.file(file, file, was)
	}
	s.covered = &file
	return err
}

func (s *sender) gone(file string, was stamp) error {
	if was == 0 {
		return nil
	}
	s.updates = append(s.updates, update{path: file})
	return s.take(sandbox.Piece{Entry: &sandbox.Entry{Path: file}})
}

func (s *sender) visitChildren(dir string, fresh bool) error {
	f, err := os.OpenFile(path.Join(s.top, dir), os.O_RDONLY|unix.O_DIRECTORY, 0)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		return nil // since the stat, so it has an event of its own
	} else if err != nil {
		return err
	}
	names, err := f.Readdirnames(0)
	if f.Close(); err != nil && !errors.Is(err, unix.ENOENT) {
		return err
	} else if !fresh {
		names = append(names, s.index.names(dir)...)
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		// The kernel's own directories have no end.
		if !strings.HasPrefix(name, tempPrefix) && !(s.outside && slices.Contains([]string{"/proc", "/sys", "/dev"}, path.Join(s.top, dir, name))) {
			if err := s.visit(path.Join(dir, name), true, fresh); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *sender) entry(file string, st *unix.Stat_t, target string) error {
	e := &sandbox.Entry{Path: file, Type: typeOf(st), Mode: st.Mode & 0o7777, UID: st.Uid, GID: st.Gid, ModTime: st.Mtim.Nano(), Target: target}
	u := update{file, stampOf(st), e.Type == sandbox.TypeDir}
	if e.Type == sandbox.TypeFile {
		if e.Size = st.Size; time.Since(time.Unix(0, e.ModTime)).Abs() < racyWithin {
			u.stamp |= racy
		}
	}
	s.updates = append(s.updates, u)
	return s.take(sandbox.Piece{Entry: e})
}

// file sends the content of one as that of another, which is mostly the same.
func (s *sender) file(source, file string, was stamp) error {
	name := path.Join(s.top, source)
	fd, err := unix.Open(name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err == unix.ENOENT || err == unix.ELOOP || err == unix.ENOTDIR {
		return s.gone(file, was)
	} else if err != nil {
		return &os.PathError{Op: "open", Path: name, Err: err}
	}
	defer unix.Close(fd)
	var st unix.Stat_t
	if unix.Fstat(fd, &st); typeOf(&st) != sandbox.TypeFile {
		return s.gone(file, was)
	} else if s.block == nil {
		s.block = make([]byte, sandbox.BlockSize)
	}
	if hasOtherNames(&st) && !s.outside {
		s.linked[st.Ino] = source
	}
	if st.Size == 0 && s.outside {
		n, _ := io.ReadFull(reader(fd), s.block)
		st.Size = int64(n)
		if err := s.entry(file, &st, ""); err != nil || n == 0 {
			return err
		}
		return s.take(sandbox.Piece{Data: s.block[:n]})
	}
	err = s.entry(file, &st, "")
	for at := int64(0); at < st.Size && err == nil; at += sandbox.BlockSize {
		if st.Size > sandbox.BlockSize && st.Blocks*512 < st.Size {
			if next, err := unix.Seek(fd, at, unix.SEEK_DATA); err == unix.ENXIO || next >= st.Size {
				break
			} else if err == nil {
				at = next - next%sandbox.BlockSize
			}
		}
		var n int
		if s.ctx.Err() != nil {
			return context.Cause(s.ctx)
		} else if n, err = unix.Pread(fd, s.block[:min(sandbox.BlockSize, st.Size-at)], at); err != nil {
			return &os.PathError{Op: "read", Path: name, Err: err}
		} else if bytes.Count(s.block[:n], []byte{0}) < n {
			err = s.take(sandbox.Piece{Block: at / sandbox.BlockSize, Data: s.block[:n]})
		}
	}
	return err
}

type reader int

func (fd reader) Read(p []byte) (int, error) {
	if n, _ := unix.Read(int(fd), p); n > 0 {
		return n, nil
	}
	return 0, io.EOF
}

package agent

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

// virtualDirs are the kernel's own file systems. They are skipped when a directory above them is pulled.
var virtualDirs = []string{"/proc", "/sys", "/dev"}

// pull sends a file or a directory that lies outside the workspace, under its own name.
func pull(name string, stream *channel.Stream) error {
	top := path.Dir(name)
	return withErrorCode(channel.SendDiff(stream, func(take func(sandbox.DiffPart) error) error {
		s := sender{stream.Context(), take, make([]byte, sandbox.BlockSize)}
		return filepath.WalkDir(name, func(file string, _ fs.DirEntry, err error) error {
			if file != name && slices.Contains(virtualDirs, file) {
				return fs.SkipDir
			}
			if err == nil {
				err = s.send(file, strings.TrimPrefix(file[len(top):], "/"))
			}
			if errors.Is(err, fs.ErrNotExist) { // it has gone since it was listed, or is a pipe or a device
				return nil
			}
			return err
		})
	}))
}

type sender struct {
	ctx   context.Context
	take  func(sandbox.DiffPart) error
	block []byte
}

func (s sender) send(name, as string) error {
	info, _, err := stat(name)
	if errors.Is(err, sandbox.FileNotFound) {
		return fs.ErrNotExist
	}
	if err != nil {
		return err
	}
	entry := &sandbox.Entry{
		Path: as, Type: info.Type, Mode: info.Mode, UID: info.UID, GID: info.GID,
		ModTime: info.ModifiedAt.UnixNano(), Size: info.Size, Target: info.Target,
	}
	if info.Type != sandbox.TypeFile {
		return s.take(sandbox.DiffPart{Entry: entry})
	}
	f, err := os.OpenFile(name, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	var content io.Reader = f
	if entry.Size == 0 { // it may be larger than it claims, as in /proc
		n, _ := io.ReadFull(rawReader(f.Fd()), s.block)
		entry.Size = int64(n)
		content = bytes.NewReader(slices.Clone(s.block[:n]))
	}
	err = s.take(sandbox.DiffPart{Entry: entry})
	for at := int64(0); at < entry.Size && err == nil; at += sandbox.BlockSize {
		n, failure := io.ReadFull(content, s.block[:min(sandbox.BlockSize, entry.Size-at)])
		if failure != nil && failure != io.EOF && failure != io.ErrUnexpectedEOF {
			return failure
		}
		if s.ctx.Err() != nil {
			return context.Cause(s.ctx)
		}
		if bytes.Count(s.block[:n], []byte{0}) < n {
			err = s.take(sandbox.DiffPart{Block: at / sandbox.BlockSize, Data: s.block[:n]})
		}
	}
	return err
}

// A rawReader reads a descriptor, and reports EOF where a read would block or fail.
type rawReader uintptr

func (fd rawReader) Read(p []byte) (int, error) {
	n := 0
	retryInterrupted(func() (err error) {
		n, err = unix.Read(int(fd), p)
		return err
	})
	if n > 0 {
		return n, nil
	}
	return 0, io.EOF
}

// Package sparse converts between sparse files, such as a guest's memory, and the stream of blocks that a tree stores.
// A file can be stored relative to a base file. The blocks are then the XOR of the two, so whatever both have in common
// becomes zeros and takes no space.
package sparse

import (
	"bytes"
	"cmp"
	"crypto/subtle"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// page is the smallest run of zeros that becomes a hole.
const page = 4096

// nextData returns where the next extent of a file starts and ends, or its size twice.
func nextData(f *os.File, from, size int64) (start, end int64, err error) {
	start, err = f.Seek(from, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return size, size, nil
	}
	if err == nil {
		end, err = f.Seek(start, unix.SEEK_HOLE)
	}
	return start, end, err
}

func open(name string) (*os.File, int64, error) {
	f, err := os.Open(name)
	if err != nil {
		return nil, 0, err
	}
	size, err := f.Seek(0, io.SeekEnd)
	return f, size, err
}

// Copy copies a file to a new path, and shares their blocks if the file system can.
func Copy(from, to string) error {
	src, size, err := open(from)
	if err != nil {
		return err
	}
	defer src.Close()
	dst, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if unix.IoctlFileClone(int(dst.Fd()), int(src.Fd())) == nil {
		return dst.Close()
	}
	err = dst.Truncate(size)
	for start, end := int64(0), int64(0); end < size && err == nil; {
		if start, end, err = nextData(src, end, size); err == nil {
			src.Seek(start, io.SeekStart)
			dst.Seek(start, io.SeekStart)
			_, err = io.CopyN(dst, src, end-start)
		}
	}
	return cmp.Or(err, dst.Close())
}

// Read streams a file under the name as, relative to base unless that is empty. The file must have data wherever the
// base has.
func Read(file, base, as string) sandbox.Diff {
	return func(take func(sandbox.DiffPart) error) error {
		f, size, err := open(file)
		if err != nil {
			return err
		}
		defer f.Close()
		var under *os.File
		if base != "" {
			if under, err = os.Open(base); err != nil {
				return err
			}
			defer under.Close()
		}
		err = take(sandbox.DiffPart{Entry: &sandbox.Entry{Path: as, Type: sandbox.TypeFile, Size: size}})
		block := make([]byte, sandbox.BlockSize)
		other := make([]byte, sandbox.BlockSize)
		for at, end := int64(0), int64(0); err == nil; at += sandbox.BlockSize {
			if at >= end {
				at, end, err = nextData(f, min(at, size), size)
				if err != nil || at == size {
					break
				}
				at -= at % sandbox.BlockSize
			}
			data := block[:min(sandbox.BlockSize, size-at)]
			_, err = f.ReadAt(data, at)
			if err == nil && under != nil {
				_, err = under.ReadAt(other[:len(data)], at)
				subtle.XORBytes(data, data, other)
			}
			data = trim(data)
			if err == nil && len(data) > 0 {
				err = take(sandbox.DiffPart{Block: at / sandbox.BlockSize, Data: data})
			}
		}
		return err
	}
}

var zeros [page]byte

func trim(data []byte) []byte {
	for len(data) >= page && bytes.Equal(data[len(data)-page:], zeros[:]) {
		data = data[:len(data)-page]
	}
	return bytes.TrimRight(data, "\x00")
}

// Write creates a file from a diff that Read has produced. If base names a file, the diff is applied to a copy of it.
func Write(file, base string, diff sandbox.Diff) error {
	if base != "" {
		if err := Copy(base, file); err != nil {
			return err
		}
	}
	f, err := os.OpenFile(file, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	block := make([]byte, sandbox.BlockSize)
	err = diff(func(p sandbox.DiffPart) error {
		if p.Entry != nil {
			return f.Truncate(p.Entry.Size)
		}
		for start := 0; start < len(p.Data); start += page {
			end := start
			for end < len(p.Data) && len(trim(p.Data[end:min(end+page, len(p.Data))])) > 0 {
				end = min(end+page, len(p.Data))
			}
			at := p.Block*sandbox.BlockSize + int64(start)
			run := p.Data[start:end]
			start = end
			if base != "" {
				if _, err := f.ReadAt(block[:len(run)], at); err != nil {
					return err
				}
				run = block[:subtle.XORBytes(block, block, run)]
			}
			if _, err := f.WriteAt(run, at); err != nil {
				return err
			}
		}
		return nil
	})
	return cmp.Or(err, f.Close())
}

// Used returns the bytes that the files occupy on the host's disk.
func Used(names ...string) (total int64) {
	for _, name := range names {
		var st unix.Stat_t
		unix.Stat(name, &st)
		total += st.Blocks * 512
	}
	return total
}

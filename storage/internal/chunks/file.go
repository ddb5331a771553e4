package chunks

import (
	"encoding/binary"
	"io"
	"os"
	"sync/atomic"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A File is a Memory that also has the chunks of a read-only file. The file is a sequence of records.
type File struct {
	*Memory
	file    *os.File
	records map[sandbox.Hash]extent
	handles atomic.Int32
}

type extent struct{ offset, length int64 }

// OpenFile returns a handle on a file, and the hash of its last record.
func OpenFile(name string, memory *Memory) (_ *File, last sandbox.Hash, _ error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, last, err
	}
	f := &File{Memory: memory, file: file, records: map[sandbox.Hash]extent{}}
	f.handles.Store(1)
	header := make([]byte, recordHeader)
	for offset := int64(0); ; offset += f.records[last].length {
		if n, err := file.ReadAt(header, offset); n == 0 && err == io.EOF {
			return f, last, nil
		} else if err != nil {
			file.Close()
			return nil, last, err
		}
		last = sandbox.Hash(header)
		f.records[last] = extent{offset, recordHeader + min(int64(binary.BigEndian.Uint32(header[32:])), 2*maxChunk)}
	}
}

func (f *File) Get(h sandbox.Hash) (Chunk, error) {
	if _, inFile := f.records[h]; !inFile {
		return f.Memory.Get(h)
	}
	_, c, err := f.record(h)
	return c, err
}

func (f *File) record(h sandbox.Hash) (Record, Chunk, error) {
	at := f.records[h]
	record := make([]byte, at.length)
	if _, err := f.file.ReadAt(record, at.offset); err != nil {
		return Record{}, Chunk{}, err
	}
	c, err := Parse(h, record)
	if err != nil {
		return Record{}, c, sandbox.Corrupt.Errorf("chunk %.12s of %s is damaged", h, f.file.Name())
	}
	return Record{h, record, len(c.Refs) > 0}, c, nil
}

func (f *File) Another(...sandbox.Hash) Handle {
	f.handles.Add(1)
	return f
}

func (f *File) Release() {
	if f.handles.Add(-1) == 0 {
		f.file.Close()
	}
}

// RecordOf returns a chunk and its record. If the handle is a File that has the record, nothing is compressed again.
func RecordOf(handle Handle, h sandbox.Hash) (Record, Chunk, error) {
	if f, isFile := handle.(*File); isFile && f.records[h].length > 0 {
		return f.record(h)
	}
	c, err := handle.Get(h)
	return c.record(h), c, err
}

package tree

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"sync"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage/internal/chunks"
)

// A file is a radix tree of fixed blocks, as deep as its size needs. A missing
// ref is a hole, and a block leaves out its trailing zeros, so equal content has
// an equal root.
const (
	BlockSize = sandbox.BlockSize
	radix     = 256
)

// A patch is one unsaved block, so that many small writes make one chunk.
type patch struct {
	index int64
	data  []byte
	// claimed is how much of data's array some version of the file uses. The
	// version that reaches that far may append in place.
	claimed *int
}

// span returns how many blocks the root of a file of this size covers.
func span(size int64) int64 {
	blocks := int64(1)
	for blocks*BlockSize < size {
		blocks *= radix
	}
	return blocks
}

func (e Entry) block(c Chunks, index int64) ([]byte, error) {
	if e.patch != nil && e.patch.index == index {
		return e.patch.data, nil
	}
	h := e.ref
	for blocks := span(e.Size); !h.IsZero(); {
		chunk, err := c.Get(h)
		if err != nil || blocks == 1 {
			return chunk.Data, err
		}
		blocks /= radix
		if index/blocks >= int64(len(chunk.Refs)) {
			break
		}
		h, index = chunk.Refs[index/blocks], index%blocks
	}
	return nil, nil
}

// ReadAt fills as much of p as the file has from offset on.
func (e Entry) ReadAt(c Chunks, p []byte, offset int64) (int, error) {
	p = p[:min(int64(len(p)), max(e.Size-offset, 0))]
	for done := 0; done < len(p); {
		at := offset + int64(done)
		data, err := e.block(c, at/BlockSize)
		if err != nil {
			return done, err
		}
		within := int(at % BlockSize)
		part := p[done:min(len(p), done+BlockSize-within)]
		clear(part[copy(part, data[min(within, len(data)):]):])
		done += len(part)
	}
	return len(p), nil
}

// WriteAt returns the file with p written at offset.
func (e Entry) WriteAt(c Chunks, p []byte, offset int64) (_ Entry, err error) {
	if end := offset + int64(len(p)); len(p) > 0 && end > e.Size {
		if e, err = e.Truncate(c, end); err != nil {
			return e, err
		}
	}
	for len(p) > 0 {
		index, within := offset/BlockSize, int(offset%BlockSize)
		part := p[:min(len(p), BlockSize-within)]
		if e, err = e.patchBlock(c, index); err != nil {
			return e, err
		}
		data, claimed := e.patch.data, e.patch.claimed
		if within == len(data) && *claimed == len(data) {
			data = append(data, part...)
		} else {
			data, claimed = make([]byte, max(len(data), within+len(part))), new(int)
			copy(data, e.patch.data)
			copy(data[within:], part)
		}
		*claimed = len(data)
		e.patch = &patch{index, data, claimed}
		p, offset = p[len(part):], offset+int64(len(part))
	}
	return e, nil
}

// patchBlock makes the block at index the file's patch.
func (e Entry) patchBlock(c Chunks, index int64) (Entry, error) {
	if e.patch != nil && e.patch.index == index {
		return e, nil
	}
	e, err := e.Save(c)
	if err != nil {
		return e, err
	}
	data, err := e.block(c, index)
	e.patch = &patch{index, slices.Clip(data), new(len(data))}
	return e, err
}

func (e Entry) savePatch(c Chunks) (Entry, error) {
	block, err := putBlock(c, e.patch.data)
	if err == nil {
		e.ref, err = setBlock(c, e.ref, span(e.Size), e.patch.index, block, false)
	}
	e.patch = nil
	return e, err
}

// Truncate returns the file at a new size. What it gains reads as zeros.
func (e Entry) Truncate(c Chunks, size int64) (_ Entry, err error) {
	if size == 0 {
		e.Size, e.ref, e.patch = 0, sandbox.Hash{}, nil
		return e, nil
	}
	if size >= e.Size {
		for blocks := span(e.Size); blocks < span(size) && err == nil; blocks *= radix {
			e.ref, err = putIndex(c, []sandbox.Hash{e.ref})
		}
		e.Size = size
		return e, err
	}
	last := (size - 1) / BlockSize
	if e, err = e.patchBlock(c, last); err != nil {
		return e, err
	}
	block, err := putBlock(c, e.patch.data[:min(int64(len(e.patch.data)), size-last*BlockSize)])
	if err == nil {
		e.ref, err = setBlock(c, e.ref, span(e.Size), last, block, true)
	}
	for blocks := span(e.Size); blocks > span(size) && !e.ref.IsZero() && err == nil; blocks /= radix {
		var chunk chunks.Chunk
		if chunk, err = c.Get(e.ref); err == nil {
			e.ref = chunk.Refs[0]
		}
	}
	e.Size, e.patch = size, nil
	return e, err
}

// setBlock replaces one block under root, and with cut drops all after it.
func setBlock(c Chunks, root sandbox.Hash, blocks, index int64, block sandbox.Hash, cut bool) (_ sandbox.Hash, err error) {
	if blocks == 1 {
		return block, nil
	}
	refs := make([]sandbox.Hash, radix)
	if !root.IsZero() {
		chunk, err := c.Get(root)
		if err != nil {
			return root, err
		}
		copy(refs, chunk.Refs)
	}
	blocks /= radix
	i := index / blocks
	if refs[i], err = setBlock(c, refs[i], blocks, index%blocks, block, cut); err != nil {
		return root, err
	}
	if cut {
		refs = refs[:i+1]
	}
	return putIndex(c, refs)
}

func putBlock(c Chunks, data []byte) (sandbox.Hash, error) {
	if data = bytes.TrimRight(data, "\x00"); len(data) == 0 {
		return sandbox.Hash{}, nil
	}
	return c.Put(chunks.Chunk{Data: data})
}

func putIndex(c Chunks, refs []sandbox.Hash) (sandbox.Hash, error) {
	for len(refs) > 0 && refs[len(refs)-1].IsZero() {
		refs = refs[:len(refs)-1]
	}
	if len(refs) == 0 {
		return sandbox.Hash{}, nil
	}
	return c.Put(chunks.Chunk{Refs: refs})
}

var buffers = sync.Pool{New: func() any { return new([BlockSize]byte) }}

// Fill returns the file with all of r as its content, saved. It calls admit with
// the size of each block before storing it.
func (e Entry) Fill(c Chunks, r io.Reader, admit func(n int64) error) (Entry, error) {
	buffer := buffers.Get().(*[BlockSize]byte)
	defer buffers.Put(buffer)
	var level []sandbox.Hash
	e.Size, e.ref, e.patch = 0, sandbox.Hash{}, nil
	for more := true; more; {
		// Not io.ReadFull, whose error for a short block is a cut-off stream's too.
		n := 0
		for n < BlockSize && more {
			got, err := r.Read(buffer[n:])
			if n, more = n+got, err == nil; err != nil && err != io.EOF {
				return e, err
			}
		}
		if n == 0 {
			break
		}
		if err := admit(int64(n)); err != nil {
			return e, err
		}
		h, err := putBlock(c, buffer[:n])
		if err != nil {
			return e, err
		}
		level, e.Size = append(level, h), e.Size+int64(n)
	}
	var err error
	e.ref, err = putLevels(c, level)
	return e, err
}

// putLevels saves the indexes above a file's blocks, and returns their root.
func putLevels(c Chunks, level []sandbox.Hash) (root sandbox.Hash, _ error) {
	for len(level) > 1 {
		var above []sandbox.Hash
		for refs := range slices.Chunk(level, radix) {
			h, err := putIndex(c, refs)
			if err != nil {
				return root, err
			}
			above = append(above, h)
		}
		level = above
	}
	if len(level) == 1 {
		root = level[0]
	}
	return root, nil
}

// Stamp identifies a file's content. Saving the file may change it too.
func (e Entry) Stamp() string {
	var unsaved uint32
	if e.patch != nil {
		unsaved = crc32.ChecksumIEEE(e.patch.data)
	}
	return fmt.Sprintf("%x-%x-%x-%x", e.ref[:12], e.Size, e.ModTime, unsaved)
}

// Unsaved returns how many bytes of a file's content are held in memory.
func (e Entry) Unsaved() int {
	if e.patch == nil {
		return 0
	}
	return len(e.patch.data)
}

package tree

import (
	"bytes"
	"io"
	"slices"
	"sync"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage/internal/chunks"
)

// A file is a radix tree of fixed-size blocks, as deep as its size needs. A zero reference is a hole, and a block
// leaves out its trailing zeros, so files with equal content have equal roots.
const (
	BlockSize = sandbox.BlockSize
	radix     = 256
)

// span returns how many blocks the root of a file of this size covers.
func span(size int64) int64 {
	blocks := int64(1)
	for blocks*BlockSize < size {
		blocks *= radix
	}
	return blocks
}

func (e Entry) block(c Chunks, index int64) ([]byte, error) {
	if i, patched := e.patches.find(index); patched {
		return e.patches.blocks[i].data, nil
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
		h = chunk.Refs[index/blocks]
		index = index % blocks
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

// Truncate returns the file with a new size. If the file grows, the new bytes read as zeros.
func (e Entry) Truncate(c Chunks, size int64) (_ Entry, err error) {
	if size == 0 {
		e.Size = 0
		e.ref = sandbox.Hash{}
		e.patches = nil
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
	data, err := e.block(c, last)
	if err != nil {
		return e, err
	}
	e.patches = e.patches.before(last)
	block, err := putBlock(c, data[:min(int64(len(data)), size-last*BlockSize)])
	if err == nil {
		e.ref, err = setBlocks(c, e.ref, span(e.Size), 0, []indexedBlock{{last, block}}, true)
	}
	for blocks := span(e.Size); blocks > span(size) && !e.ref.IsZero() && err == nil; blocks /= radix {
		var chunk chunks.Chunk
		if chunk, err = c.Get(e.ref); err == nil {
			e.ref = chunk.Refs[0]
		}
	}
	e.Size = size
	return e, err
}

// An indexedBlock is a saved block, with its index in a file.
type indexedBlock struct {
	index int64
	block sandbox.Hash
}

// setBlocks replaces blocks, which must be in order, under a root that covers count blocks from index first. With cut,
// it also drops everything after the last of them. It returns the new root.
func setBlocks(
	c Chunks,
	root sandbox.Hash,
	count, first int64,
	blocks []indexedBlock,
	cut bool,
) (_ sandbox.Hash, err error) {
	if count == 1 {
		return blocks[0].block, nil
	}
	refs := make([]sandbox.Hash, radix)
	if !root.IsZero() {
		chunk, err := c.Get(root)
		if err != nil {
			return root, err
		}
		copy(refs, chunk.Refs)
	}
	count /= radix
	for len(blocks) > 0 {
		i := (blocks[0].index - first) / count
		below := 1
		for below < len(blocks) && (blocks[below].index-first)/count == i {
			below++
		}
		if refs[i], err = setBlocks(c, refs[i], count, first+i*count, blocks[:below], cut); err != nil {
			return root, err
		}
		blocks = blocks[below:]
		if cut && len(blocks) == 0 {
			refs = refs[:i+1]
		}
	}
	return putIndex(c, refs)
}

func putBlock(c Chunks, data []byte) (sandbox.Hash, error) {
	data = bytes.TrimRight(data, "\x00")
	if len(data) == 0 {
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
	e.Size = 0
	e.ref = sandbox.Hash{}
	e.patches = nil
	for more := true; more; {
		// io.ReadFull would not do, because it gives the same error for a short last block and for a stream that broke.
		n := 0
		for n < BlockSize && more {
			got, err := r.Read(buffer[n:])
			n = n + got
			more = err == nil
			if err != nil && err != io.EOF {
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
		level = append(level, h)
		e.Size = e.Size + int64(n)
	}
	var err error
	e.ref, err = putLevels(c, level)
	return e, err
}

// putLevels saves the index chunks above a file's blocks, and returns the root.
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

package tree

import (
	"bytes"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage/internal/chunks"
)

// eachRef calls visit with each block of a saved file that is not a hole, in order.
func (e Entry) eachRef(c Chunks, visit func(index int64, block sandbox.Hash) error) error {
	var walk func(h sandbox.Hash, first, blocks int64) error
	walk = func(h sandbox.Hash, first, blocks int64) error {
		if h.IsZero() {
			return nil
		}
		if blocks == 1 {
			return visit(first, h)
		}
		chunk, err := c.Get(h)
		for i := 0; i < len(chunk.Refs) && err == nil; i++ {
			err = walk(chunk.Refs[i], first+int64(i)*blocks/radix, blocks/radix)
		}
		return err
	}
	return walk(e.ref, 0, span(e.Size))
}

// Blocks calls visit with the index and content of each block of a saved file, in order. It skips holes.
func (e Entry) Blocks(c Chunks, visit func(index int64, data []byte) error) error {
	return e.eachRef(c, func(index int64, block sandbox.Hash) error {
		chunk, err := c.Get(block)
		if err != nil {
			return err
		}
		return visit(index, chunk.Data)
	})
}

// A Builder makes a file of a known size from blocks. It does not store a block again if an earlier version of the file
// has it.
type Builder struct {
	c     Chunks
	file  Entry
	level []sandbox.Hash
	had   map[sandbox.Hash]bool
}

// Build starts to build the file that e describes. Was is the earlier version, or nil. The caller must keep was from
// being swept.
func (e Entry) Build(c Chunks, was *Entry) (*Builder, error) {
	b := &Builder{c: c, file: e, level: make([]sandbox.Hash, (e.Size+BlockSize-1)/BlockSize)}
	if was == nil || was.Kind != File {
		return b, nil
	}
	b.had = map[sandbox.Hash]bool{}
	return b, was.eachRef(c, func(_ int64, block sandbox.Hash) error {
		b.had[block] = true
		return nil
	})
}

// Add sets the block at an index. It calls admit before it stores new data.
func (b *Builder) Add(index int64, data []byte, admit func(n int64) error) (err error) {
	if index < 0 || index >= int64(len(b.level)) || int64(len(data)) > min(BlockSize, b.file.Size-index*BlockSize) {
		return sandbox.GuestFailed.Errorf("the sandbox sent a block that lies outside its file")
	}
	if b.had != nil {
		if h := (chunks.Chunk{Data: bytes.TrimRight(data, "\x00")}).Hash(); b.had[h] {
			b.level[index] = h
			return nil
		}
	}
	if err = admit(int64(len(data))); err == nil {
		b.level[index], err = putBlock(b.c, data)
	}
	return err
}

// Finish returns the file, saved.
func (b *Builder) Finish() (_ Entry, err error) {
	b.file.ref, err = putLevels(b.c, b.level)
	return b.file, err
}

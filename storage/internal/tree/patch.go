package tree

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"slices"
)

// patches are a file's unsaved blocks. They let many writes to one block produce a single chunk. Like the rest of a
// tree, they are never changed once another version may share them. A nil *patches has no blocks.
type patches struct {
	blocks []patch // in order
	bytes  int
}

type patch struct {
	index int64
	data  []byte
	// claimed is how much of data's underlying array is used by any version of the file. Only a version whose data
	// reaches that far may append in place.
	claimed *int
}

// find returns where a block is, or would go.
func (p *patches) find(index int64) (int, bool) {
	if p == nil {
		return 0, false
	}
	return slices.BinarySearchFunc(p.blocks, index, func(p patch, index int64) int {
		return cmp.Compare(p.index, index)
	})
}

// with returns a copy of the patches in which one block is added or replaced.
func (p *patches) with(block patch) *patches {
	if p == nil {
		return &patches{[]patch{block}, len(block.data)}
	}
	i, replaces := p.find(block.index)
	bytes := p.bytes + len(block.data)
	after := p.blocks[i:]
	if replaces {
		bytes = bytes - len(p.blocks[i].data)
		after = after[1:]
	}
	return &patches{slices.Concat(p.blocks[:i], []patch{block}, after), bytes}
}

// before returns the patches of the blocks whose index is lower than the given index.
func (p *patches) before(index int64) *patches {
	i, _ := p.find(index)
	if i == 0 {
		return nil
	}
	kept := &patches{blocks: p.blocks[:i]}
	for _, block := range kept.blocks {
		kept.bytes += len(block.data)
	}
	return kept
}

// WriteAt returns the file with p written at offset.
func (e Entry) WriteAt(c Chunks, p []byte, offset int64) (_ Entry, err error) {
	if end := offset + int64(len(p)); len(p) > 0 && end > e.Size {
		if e, err = e.Truncate(c, end); err != nil {
			return e, err
		}
	}
	for len(p) > 0 {
		index := offset / BlockSize
		within := int(offset % BlockSize)
		part := p[:min(len(p), BlockSize-within)]
		block := patch{index: index}
		if i, patched := e.patches.find(index); patched {
			block = e.patches.blocks[i]
		} else if len(part) < BlockSize {
			if block.data, err = e.block(c, index); err != nil {
				return e, err
			}
		}
		e.patches = e.patches.with(block.write(part, within))
		p = p[len(part):]
		offset = offset + int64(len(part))
	}
	return e, nil
}

// write returns the block with part written at the offset within.
func (p patch) write(part []byte, within int) patch {
	if p.claimed != nil && *p.claimed == len(p.data) && within == len(p.data) {
		p.data = append(p.data, part...)
	} else {
		data := make([]byte, max(len(p.data), within+len(part)))
		copy(data, p.data)
		copy(data[within:], part)
		p.data = data
		p.claimed = new(int)
	}
	*p.claimed = len(p.data)
	return p
}

func (e Entry) savePatches(c Chunks) (_ Entry, err error) {
	blocks := make([]indexedBlock, len(e.patches.blocks))
	for i, p := range e.patches.blocks {
		blocks[i].index = p.index
		if blocks[i].block, err = putBlock(c, p.data); err != nil {
			return e, err
		}
	}
	ref, err := setBlocks(c, e.ref, span(e.Size), 0, blocks, false)
	if err != nil {
		return e, err
	}
	e.ref = ref
	e.patches = nil
	return e, nil
}

// Stamp returns a string that changes whenever a file's content does. Saving the file may change the stamp too.
func (e Entry) Stamp() string {
	var unsaved uint32
	if e.patches != nil {
		for _, p := range e.patches.blocks {
			unsaved = crc32.Update(unsaved, crc32.IEEETable, p.data)
		}
	}
	return fmt.Sprintf("%x-%x-%x-%x", e.ref[:12], e.Size, e.ModTime, unsaved)
}

// Unsaved returns how many bytes of a file's content are held in memory.
func (e Entry) Unsaved() int {
	if e.patches == nil {
		return 0
	}
	return e.patches.bytes
}

package tree

import (
	"encoding/binary"
	"slices"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage/internal/chunks"
)

// A node's data starts with one of these format bytes. Each entry follows as its name, its target and then its numbers,
// as varints. Entry i refers to the chunk's reference i. In a leafV2, each entry ends with its Extra. A leaf in which
// no entry has an Extra is written as a leafV1.
const (
	leafV1  = 1
	innerV1 = 2
	leafV2  = 3
)

// cache holds decoded nodes, of about 10 KiB each. All stores can share it safely, because a caller can learn a hash
// only from a tree that contains the node.
var cache = sync.OnceValue(func() *lru.Cache[sandbox.Hash, *node] {
	c, _ := lru.New[sandbox.Hash, *node](4096)
	return c
})

func (n *node) save(c Chunks) (sandbox.Hash, error) {
	saved := &node{inner: n.inner, entries: make([]*Entry, len(n.entries))}
	for i, e := range n.entries {
		if e.node != nil || e.patches != nil {
			clean, err := e.Save(c)
			if err != nil {
				return sandbox.Hash{}, err
			}
			e = &clean
		}
		saved.entries[i] = e
	}
	h, err := c.Put(saved.encode())
	if err == nil {
		cache().Add(h, saved)
	}
	return h, err
}

func load(c Chunks, h sandbox.Hash) (*node, error) {
	if n, ok := cache().Get(h); ok {
		return n, nil
	}
	chunk, err := c.Get(h)
	if err != nil {
		return nil, err
	}
	n, ok := decode(chunk)
	if !ok {
		return nil, sandbox.Corrupt.Errorf("chunk %.12s is not a directory in a format that this build reads", h)
	}
	cache().Add(h, n)
	return n, nil
}

func (n *node) encode() chunks.Chunk {
	c := chunks.Chunk{Refs: make([]sandbox.Hash, len(n.entries)), Data: []byte{leafV1}}
	if n.inner {
		c.Data[0] = innerV1
	} else if slices.ContainsFunc(n.entries, func(e *Entry) bool { return e.Extra != Extra{} || e.Kind > Symlink }) {
		c.Data[0] = leafV2
	}
	for i, e := range n.entries {
		c.Refs[i] = e.ref
		for _, s := range []string{e.Name, e.Target} {
			c.Data = append(binary.AppendVarint(c.Data, int64(len(s))), s...)
		}
		for _, v := range []int64{int64(e.Kind), int64(e.Mode), int64(e.UID), int64(e.GID), e.ModTime, e.Size,
			e.Count} {
			c.Data = binary.AppendVarint(c.Data, v)
		}
		if c.Data[0] == leafV2 {
			extras := []int64{int64(e.Inode), int64(e.Links), int64(e.Inside), int64(e.Device), int64(len(e.Xattrs))}
			for _, v := range extras {
				c.Data = binary.AppendVarint(c.Data, v)
			}
			c.Data = append(c.Data, e.Xattrs...)
		}
	}
	return c
}

func decode(c chunks.Chunk) (*node, bool) {
	if len(c.Data) == 0 || len(c.Refs) == 0 || c.Data[0] < leafV1 || c.Data[0] > leafV2 {
		return nil, false
	}
	n := &node{inner: c.Data[0] == innerV1}
	data := c.Data[1:]
	ok := true
	number := func() int64 {
		v, size := binary.Varint(data)
		ok = ok && size > 0
		data = data[max(size, 0):]
		return v
	}
	text := func() string {
		size := number()
		ok = ok && size >= 0 && size <= int64(len(data))
		if !ok {
			return ""
		}
		s := string(data[:size])
		data = data[size:]
		return s
	}
	for _, ref := range c.Refs {
		e := &Entry{
			ref: ref, Name: text(), Target: text(), Kind: Kind(number()), Mode: uint32(number()),
			UID: uint32(number()), GID: uint32(number()), ModTime: number(), Size: number(), Count: number(),
		}
		if c.Data[0] == leafV2 {
			e.Extra = Extra{
				Inode: uint64(number()), Links: uint32(number()), Inside: uint32(number()),
				Device: uint32(number()), Xattrs: text(),
			}
		}
		n.entries = append(n.entries, e)
	}
	return n, ok && len(data) == 0
}

// Package tree is a file system as a persistent data structure over chunks.
//
// Every change returns a new value and leaves the old one valid, so a snapshot
// is a copy of one Entry. Changes stay in memory until they are saved.
package tree

import (
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage/internal/chunks"
)

// Chunks is where a tree is saved.
type Chunks interface {
	Get(sandbox.Hash) (chunks.Chunk, error)
	Put(chunks.Chunk) (sandbox.Hash, error)
}

// A Kind is a type of entry. The values are part of the format.
type Kind byte

const (
	File Kind = iota + 1
	Dir
	Symlink
	// A Link is one of the names of a file that is kept elsewhere, under its Inode.
	Link
	// A Special is a pipe, a socket or a device. Its Mode has the type too.
	Special
)

// An Entry is one name in a directory, and what it stands for.
type Entry struct {
	Name     string
	Kind     Kind
	Mode     uint32
	UID, GID uint32
	ModTime  int64 // Unix nanoseconds
	// Size is a file's length, or the length of all files below a directory.
	Size int64
	// Count is the number of entries below a directory.
	Count  int64
	Target string
	Extra

	// ref is the root of a file's blocks or of a directory's B-tree. A change
	// that is not yet saved is in node, which replaces it, or in patches, which
	// override some blocks.
	ref     sandbox.Hash
	node    *node
	patches *patches
}

// Extra is what only a guest gives an entry. Most entries have none of it.
type Extra struct {
	// Inode is that of the file which a Link names, and Links counts such a file's names. Inside counts
	// those in the workspace.
	Inode         uint64
	Links, Inside uint32
	Device        uint32
	Xattrs        string
}

// Ref returns the chunk that a saved entry's content hangs from.
func (e Entry) Ref() sandbox.Hash { return e.ref }

// Save writes whatever is unsaved in and below e.
func (e Entry) Save(c Chunks) (_ Entry, err error) {
	switch {
	case e.node != nil:
		e.ref, err = e.node.save(c)
	case e.patches != nil:
		return e.savePatches(c)
	}
	e.node = nil
	return e, err
}

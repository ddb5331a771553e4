// Package tree represents a file system as a persistent data structure over chunks.
//
// An Entry is a file or a directory. A directory is a B-tree of entries (dir.go), and a file is a radix tree of blocks
// (file.go). Every change returns a new Entry and leaves the old Entry valid, so a snapshot is a copy of one value.
// Changes stay in memory until Save turns them into chunks. A Root holds all the directories of one sandbox.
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
	// A Link is one name of a file with hard links. The file itself is in a table of the Root, under its Inode.
	Link
	// A Special is a pipe, a socket or a device. Its Mode includes the bits of the file type.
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

	// ref is the root chunk of a file's blocks or of a directory's B-tree. Unsaved changes are in node, which replaces
	// a directory's ref, or in patches, which override some blocks of a file.
	ref     sandbox.Hash
	node    *node
	patches *patches
}

// Extra holds the attributes that only a guest can give an entry. Most entries have none.
type Extra struct {
	// Inode identifies a file that has hard links. Each entry of kind Link refers to its file by this number.
	// Links counts all of the file's hard links, and Inside counts those that are in the workspace.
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

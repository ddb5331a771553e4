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
)

// An Entry is a file, a directory or a symbolic link.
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

	// ref is the root of a file's blocks or of a directory's B-tree. A change
	// that is not yet saved is in node, which replaces it, or in patch, which
	// overrides one block.
	ref   sandbox.Hash
	node  *node
	patch *patch
}

// Ref returns the chunk that a saved entry's content hangs from.
func (e Entry) Ref() sandbox.Hash { return e.ref }

// Save writes whatever is unsaved in and below e.
func (e Entry) Save(c Chunks) (_ Entry, err error) {
	switch {
	case e.node != nil:
		e.ref, err = e.node.save(c)
	case e.patch != nil:
		return e.savePatch(c)
	}
	e.node = nil
	return e, err
}

// SaveRoot saves a directory as a whole workspace, with the saved directory of its machine's
// files if that has any. It returns the saved directory, and the workspace's root hash.
func SaveRoot(c Chunks, dir, machine Entry) (Entry, sandbox.Hash, error) {
	top := &node{entries: []*Entry{&dir}}
	if machine.Count > 0 {
		top.entries = append(top.entries, &machine)
	}
	dir, err := dir.Save(c)
	if err != nil {
		return dir, sandbox.Hash{}, err
	}
	h, err := top.save(c)
	return dir, h, err
}

// journalName marks the root that has a journal.
const journalName = "journal"

// SaveHead joins a saved root with the saved directory of its sandbox's journal, if that has any
// files. The root stays a chunk of its own, which is what a snapshot or a fork takes.
func SaveHead(c Chunks, root sandbox.Hash, journal Entry) (sandbox.Hash, error) {
	if journal.Name = journalName; journal.Count == 0 {
		return root, nil
	}
	return (&node{entries: []*Entry{{Kind: Dir, ref: root}, &journal}}).save(c)
}

// LoadHead returns what SaveHead saved as h.
func LoadHead(c Chunks, h sandbox.Hash) (root sandbox.Hash, journal Entry, _ error) {
	top, err := load(c, h)
	if err != nil || len(top.entries) != 2 || top.entries[1].Name != journalName {
		return h, journal, err
	}
	return top.entries[0].ref, *top.entries[1], nil
}

// LoadRoot returns the directories that SaveRoot saved as h.
func LoadRoot(c Chunks, h sandbox.Hash) (dir, machine Entry, _ error) {
	top, err := load(c, h)
	if err != nil {
		return dir, machine, err
	}
	if top.inner || len(top.entries) > 2 || top.entries[0].Kind != Dir {
		return dir, machine, sandbox.Corrupt.Errorf("chunk %.12s is not the root of a workspace", h)
	} else if len(top.entries) == 2 {
		machine = *top.entries[1]
	}
	return *top.entries[0], machine, nil
}

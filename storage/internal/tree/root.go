package tree

import "github.com/sandbar-edge/sandbar/internal/sandbox"

// A Root holds all of a sandbox's files that a snapshot or a fork takes. Each field is a directory.
type Root struct {
	Workspace Entry
	// Machine has what the node keeps of the sandbox's VM, such as its memory.
	Machine Entry
	// System has what the VM has written outside the workspace.
	System Entry
	// Linked and LinkedOutside hold the files with hard links, by inode number. A file is in Linked if at least one of
	// its names is in the workspace.
	Linked, LinkedOutside Entry
	// Unlinked holds the files that have no name and may still be open.
	Unlinked Entry
}

// dirs returns the directories in the order in which they are stored.
func (r *Root) dirs() []*Entry {
	return []*Entry{&r.Workspace, &r.Machine, &r.System, &r.Linked, &r.LinkedOutside, &r.Unlinked}
}

// Save writes whatever is unsaved in the directories.
func (r Root) Save(c Chunks) (_ Root, err error) {
	for _, dir := range r.dirs() {
		if *dir, err = dir.Save(c); err != nil {
			return r, err
		}
	}
	return r, nil
}

// Refs are the chunks that a saved root's directories hang from.
func (r Root) Refs() (refs []sandbox.Hash) {
	for _, dir := range r.dirs() {
		refs = append(refs, dir.ref)
	}
	return refs
}

// Hash stores a saved root as one chunk, and returns the chunk's hash. Trailing empty directories are left out.
func (r Root) Hash(c Chunks) (sandbox.Hash, error) {
	dirs := r.dirs()
	for len(dirs) > 1 && dirs[len(dirs)-1].Count == 0 {
		dirs = dirs[:len(dirs)-1]
	}
	return (&node{entries: dirs}).save(c)
}

// LoadRoot returns the root whose Hash is h.
func LoadRoot(c Chunks, h sandbox.Hash) (r Root, _ error) {
	top, err := load(c, h)
	if err != nil {
		return r, err
	}
	dirs := r.dirs()
	if top.inner || len(top.entries) > len(dirs) || top.entries[0].Kind != Dir {
		return r, sandbox.Corrupt.Errorf("chunk %.12s is not the root of a workspace", h)
	}
	for i, dir := range top.entries {
		*dirs[i] = *dir
	}
	return r, nil
}

// journalName tells a head with a journal apart from a bare root.
const journalName = "journal"

// SaveHead joins a saved root with the saved directory of the sandbox's journal, and returns the resulting head. If the
// journal is empty, the head is the root itself. The root stays a chunk of its own, so that a snapshot or a fork can
// take it without the journal.
func SaveHead(c Chunks, root sandbox.Hash, journal Entry) (sandbox.Hash, error) {
	if journal.Count == 0 {
		return root, nil
	}
	journal.Name = journalName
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

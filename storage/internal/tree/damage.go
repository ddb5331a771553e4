package tree

import (
	"path"
	"slices"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// maxDamaged is how many paths are listed for each head.
const maxDamaged = 20

// Damaged lists, for each head that reaches a lost chunk, some of the affected paths. Damage outside the workspace is
// described in brackets.
func Damaged(c Chunks, heads, lost []sandbox.Hash) map[sandbox.Hash][]string {
	d := damage{c, map[sandbox.Hash]bool{{}: false}}
	found := map[sandbox.Hash][]string{}
	for _, h := range lost {
		d.known[h] = true
	}
	for _, head := range heads {
		if !d.reaches(head) {
			continue
		}
		var paths []string
		root, journal, _ := LoadHead(c, head)
		dirs, _ := LoadRoot(c, root)
		others := []sandbox.Hash{dirs.Machine.ref, dirs.System.ref, dirs.LinkedOutside.ref, dirs.Unlinked.ref}
		if slices.ContainsFunc(others, d.reaches) {
			paths = append(paths, "[the VM's memory, or its files outside /workspace]")
		}
		if d.reaches(dirs.Linked.ref) {
			paths = append(paths, "[a file with several names]")
		}
		if d.reaches(journal.ref) {
			paths = append(paths, "[recordings]")
		}
		found[head] = d.below(sandbox.Root, dirs.Workspace, paths)
		if len(found[head]) == 0 {
			found[head] = []string{sandbox.Root}
		}
	}
	return found
}

type damage struct {
	Chunks
	known map[sandbox.Hash]bool
}

func (d damage) reaches(h sandbox.Hash) bool {
	if _, seen := d.known[h]; !seen {
		chunk, _ := d.Get(h)
		d.known[h] = slices.ContainsFunc(chunk.Refs, d.reaches)
	}
	return d.known[h]
}

// below appends the damaged paths at or below e to paths. It names a directory itself only if the directory's own list
// of entries is lost.
func (d damage) below(at string, e Entry, paths []string) []string {
	had := len(paths)
	if had >= maxDamaged || !d.reaches(e.ref) {
		return paths
	}
	if e.Kind == Dir {
		for child, err := range e.Children(d, "") {
			if err == nil {
				paths = d.below(path.Join(at, child.Name), *child, paths)
			}
		}
	}
	if len(paths) == had {
		return append(paths, at)
	}
	return paths
}

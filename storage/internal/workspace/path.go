package workspace

import (
	"slices"
	"strings"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage/internal/chunks"
	"github.com/sandbar-edge/sandbar/storage/internal/tree"
)

// The first three limits are Linux's, so that a guest can hold the same files. The depth is limited because a change
// rewrites every directory above it.
const (
	maxPath  = 4096
	maxName  = 255
	maxLinks = 40
	maxDepth = 256
)

// A txn is one operation's private version of the tree.
type txn struct {
	tree.Root
	journal tree.Entry
	owner   sandbox.Owner // the owner of new entries
	c       chunks.Handle
	changes []sandbox.Change
	// unsaved is about how much memory the tree holds that is not in chunks yet.
	unsaved int
	// dirtied is how many bytes a guest's operations have given the store to write. checked says that the guest waits
	// to hear whether the operations are allowed.
	dirtied int64
	checked bool
	// silent says that the txn has changed the tree, and that no watcher is to be told.
	silent bool
	// keepTimes leaves a directory's time unchanged when an entry is added or removed.
	keepTimes bool
}

// A resolvedPath is a path with no symbolic link, "." or ".." left in it, and the entry at that path.
type resolvedPath struct {
	names []string
	entry *tree.Entry // nil if nothing is there; its Inode is set if it has other names
	found int         // how many of names exist
	// onlyDir says that the path, or the target of its last link, ended in a slash or a dot, and so names a directory.
	onlyDir bool
}

func (s resolvedPath) path() string {
	return strings.Join(append([]string{sandbox.Root}, s.names...), "/")
}

func checkPath(path string) error {
	if len(path) > maxPath {
		return sandbox.InvalidPath.Errorf("a path of %d bytes is over the limit of %d", len(path), maxPath)
	}
	if strings.ContainsRune(path, 0) {
		return sandbox.InvalidPath.Errorf("path %q has a NUL, which no path may have", path)
	}
	return nil
}

// resolve walks a path as the kernel would on a machine whose root directory holds only the workspace. It follows a
// symbolic link in the last position only if follow is true.
func (t *txn) resolve(path string, follow bool) (resolvedPath, error) {
	if err := checkPath(path); err != nil {
		return resolvedPath{}, err
	}
	outside := func() (resolvedPath, error) {
		return resolvedPath{}, sandbox.OutsideWorkspace.Errorf(
			"%q leads outside %s, the only directory there is; use a relative path",
			path,
			sandbox.Root,
		)
	}
	var names []string
	root := t.Workspace
	entries := []*tree.Entry{&root} // the root, then each of names that exists
	above := strings.HasPrefix(path, "/")
	todo := strings.Split(path, "/")
	var name string
	for links := 0; len(todo) > 0; {
		name = todo[0]
		todo = todo[1:]
		at := entries[len(entries)-1]
		switch {
		case at.Kind != tree.Dir:
			return resolvedPath{}, notDirectory(resolvedPath{names: names})
		case name == "" || name == ".":
		case above:
			if name != ".." && "/"+name != sandbox.Root {
				return outside()
			}
			above = name == ".."
		case name == ".." && len(names) == 0:
			above = true
		case name == ".." && len(entries) <= len(names):
			return resolvedPath{}, notFound(resolvedPath{names: names, found: len(entries) - 1})
		case name == "..":
			names, entries = names[:len(names)-1], entries[:len(names)]
		case len(name) > maxName:
			return resolvedPath{}, sandbox.InvalidPath.Errorf(
				"a file name of %d bytes is over the limit of %d",
				len(name),
				maxName,
			)
		case len(names) == maxDepth:
			return resolvedPath{}, sandbox.InvalidPath.Errorf("the path is more than %d directories deep", maxDepth)
		case len(entries) <= len(names):
			// A directory above this name is missing.
			names = append(names, name)
		default:
			next, err := t.child(at, name)
			if err != nil {
				return resolvedPath{}, err
			}
			if next != nil && next.Kind == tree.Symlink && (follow || len(todo) > 0) {
				links++
				if links > maxLinks {
					return resolvedPath{}, sandbox.SymlinkLoop.Errorf(
						"%q passes through more than %d symbolic links",
						path,
						maxLinks,
					)
				}
				above = strings.HasPrefix(next.Target, "/")
				if above {
					names = nil
					entries = entries[:1]
				}
				todo = slices.Concat(strings.Split(next.Target, "/"), todo)
				continue
			}
			names = append(names, name)
			if next != nil {
				entries = append(entries, next)
			}
		}
	}
	if above {
		return outside()
	}
	s := resolvedPath{names: names, found: len(entries) - 1, onlyDir: name == "" || name == "."}
	if s.found == len(names) {
		s.entry = entries[s.found]
	}
	return s, nil
}

// existing resolves a path that must exist.
func (t *txn) existing(path string, follow bool) (resolvedPath, error) {
	s, err := t.resolve(path, follow)
	if err == nil && s.entry == nil {
		err = notFound(s)
	}
	return s, err
}

// file resolves a path that must be a file.
func (t *txn) file(path string) (resolvedPath, error) {
	s, err := t.existing(path, true)
	if err == nil && s.entry.Kind == tree.Dir {
		err = isDirectory(s)
	}
	return s, err
}

// dir resolves a path that must be a directory.
func (t *txn) dir(path string) (resolvedPath, error) {
	s, err := t.existing(path, true)
	if err == nil && s.entry.Kind != tree.Dir {
		err = notDirectory(s)
	}
	return s, err
}

func notDirectory(s resolvedPath) error {
	return sandbox.NotDirectory.Errorf("%q is not a directory", s.path())
}

func notFound(s resolvedPath) error {
	if missing := (resolvedPath{names: s.names[:s.found+1]}); len(missing.names) < len(s.names) {
		return sandbox.FileNotFound.Errorf("%q does not exist, because %q does not", s.path(), missing.path())
	}
	return sandbox.FileNotFound.Errorf("%q does not exist", s.path())
}

func isDirectory(s resolvedPath) error {
	return sandbox.IsDirectory.Errorf("%q is a directory", s.path())
}
func exists(s resolvedPath) error { return sandbox.FileExists.Errorf("%q already exists", s.path()) }

// modify replaces the content or the attributes of the entry at s, under all of its names. If s is free, modify creates
// the entry.
func (t *txn) modify(s resolvedPath, e tree.Entry) error {
	if s.entry == nil {
		return t.set(s, &e)
	}
	if s.entry.Inode == 0 {
		return t.put(s, &e)
	}
	inode := s.entry.Inode
	e.Inode = 0
	e.Links = s.entry.Links
	e.Inside = s.entry.Inside
	t.note(s.path(), s.entry, &e)
	return t.setInode(&t.Linked, inode, &e)
}

// set replaces the entry at s with e, or removes it if e is nil. The parent directory must exist.
func (t *txn) set(s resolvedPath, e *tree.Entry) error {
	if err := t.release(s.entry, inWorkspace, 0); err != nil {
		return err
	}
	return t.put(s, e)
}

// put is like set, but does not count the old entry's name as removed. Use it when that entry lives on.
func (t *txn) put(s resolvedPath, e *tree.Entry) (err error) {
	if s.found < len(s.names)-1 {
		return notFound(s)
	}
	if s.onlyDir && e != nil && e.Kind != tree.Dir {
		return sandbox.IsDirectory.Errorf(
			"the path to %q ends in a slash or a dot, so it names a directory; give a file's path",
			s.path(),
		)
	}
	var touched int64
	if (s.entry == nil || e == nil) && !t.keepTimes {
		touched = time.Now().UnixNano()
	}
	t.note(s.path(), s.entry, e)
	t.Workspace, err = t.Workspace.Graft(t.c, s.names, e, touched)
	return err
}

func (t *txn) note(path string, was, is *tree.Entry) {
	change := sandbox.Change{Type: "modify", Path: path}
	if was == nil {
		change.Type = "create"
	} else if is == nil {
		change.Type = "delete"
	}
	t.changes = append(t.changes, change)
}

// makeParents makes the directories that are missing above s.
func (t *txn) makeParents(s *resolvedPath) error {
	for ; s.found < len(s.names)-1; s.found++ {
		if err := t.set(resolvedPath{names: s.names[:s.found+1], found: s.found},
			new(newEntry(t.owner, tree.Dir, 0o755))); err != nil {
			return err
		}
	}
	return nil
}

func malformedName(name string) bool {
	return name == "" || name == "." || name == ".." || len(name) > maxName || strings.ContainsRune(name, 0)
}

package workspace

import (
	"slices"
	"strings"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage/internal/chunks"
	"github.com/sandbar-edge/sandbar/storage/internal/tree"
)

// Linux's limits, so that a guest can hold the same files. A change rewrites
// each directory above it, hence the depth.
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
	owner   sandbox.Owner // of new entries
	c       chunks.Handle
	changes []sandbox.Change
	// unsaved is about how much memory the tree holds that is not in chunks yet.
	unsaved int
	// dirtied is how many bytes a guest's ops have given the store to write, and checked says that the guest
	// is waiting to hear whether they are allowed.
	dirtied int64
	checked bool
	// silent says that it is a change, of which no watcher is told.
	silent bool
	// keepTimes leaves a directory's time alone when an entry comes or goes.
	keepTimes bool
}

// A spot is where a path leads, with no link or dot left in it.
type spot struct {
	names []string
	entry *tree.Entry // nil if nothing is there; with an Inode if it has other names
	found int         // how many of names exist
	// onlyDir says that the path, or the link that ends it, ended in a slash or a dot.
	onlyDir bool
}

func (s spot) path() string { return strings.Join(append([]string{sandbox.Root}, s.names...), "/") }

func checkPath(path string) error {
	if len(path) > maxPath {
		return sandbox.InvalidPath.Errorf("a path of %d bytes is over the limit of %d", len(path), maxPath)
	}
	if strings.ContainsRune(path, 0) {
		return sandbox.InvalidPath.Errorf("path %q has a NUL, which no path may have", path)
	}
	return nil
}

// resolve walks a path as the kernel would, on a machine whose root directory
// holds only the workspace. It follows a link in last place only if follow.
func (t *txn) resolve(path string, follow bool) (spot, error) {
	if err := checkPath(path); err != nil {
		return spot{}, err
	}
	outside := func() (spot, error) {
		return spot{}, sandbox.OutsideWorkspace.Errorf(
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
			return spot{}, notDirectory(spot{names: names})
		case name == "" || name == ".":
		case above:
			if name != ".." && "/"+name != sandbox.Root {
				return outside()
			}
			above = name == ".."
		case name == ".." && len(names) == 0:
			above = true
		case name == ".." && len(entries) <= len(names):
			return spot{}, notFound(spot{names: names, found: len(entries) - 1})
		case name == "..":
			names, entries = names[:len(names)-1], entries[:len(names)]
		case len(name) > maxName:
			return spot{}, sandbox.InvalidPath.Errorf(
				"a file name of %d bytes is over the limit of %d",
				len(name),
				maxName,
			)
		case len(names) == maxDepth:
			return spot{}, sandbox.InvalidPath.Errorf("the path is more than %d directories deep", maxDepth)
		case len(entries) <= len(names): // below something missing
			names = append(names, name)
		default:
			next, err := t.child(at, name)
			if err != nil {
				return spot{}, err
			}
			if next != nil && next.Kind == tree.Symlink && (follow || len(todo) > 0) {
				links++
				if links > maxLinks {
					return spot{}, sandbox.SymlinkLoop.Errorf(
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
	s := spot{names: names, found: len(entries) - 1, onlyDir: name == "" || name == "."}
	if s.found == len(names) {
		s.entry = entries[s.found]
	}
	return s, nil
}

// existing resolves a path at which something must be.
func (t *txn) existing(path string, follow bool) (spot, error) {
	s, err := t.resolve(path, follow)
	if err == nil && s.entry == nil {
		err = notFound(s)
	}
	return s, err
}

// file resolves a path at which a file must be.
func (t *txn) file(path string) (spot, error) {
	s, err := t.existing(path, true)
	if err == nil && s.entry.Kind == tree.Dir {
		err = isDirectory(s)
	}
	return s, err
}

// dir resolves a path at which a directory must be.
func (t *txn) dir(path string) (spot, error) {
	s, err := t.existing(path, true)
	if err == nil && s.entry.Kind != tree.Dir {
		err = notDirectory(s)
	}
	return s, err
}

func notDirectory(s spot) error {
	return sandbox.NotDirectory.Errorf("%q is not a directory", s.path())
}

func notFound(s spot) error {
	if missing := (spot{names: s.names[:s.found+1]}); len(missing.names) < len(s.names) {
		return sandbox.FileNotFound.Errorf("%q does not exist, because %q does not", s.path(), missing.path())
	}
	return sandbox.FileNotFound.Errorf("%q does not exist", s.path())
}

func isDirectory(s spot) error { return sandbox.IsDirectory.Errorf("%q is a directory", s.path()) }
func exists(s spot) error      { return sandbox.FileExists.Errorf("%q already exists", s.path()) }

// modify replaces the content or the attributes of what is at s, under all of its names. If nothing
// is there, it is set.
func (t *txn) modify(s spot, e tree.Entry) error {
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

// set puts e at s in place of what is there, or only removes that if e is nil. The parent must exist.
func (t *txn) set(s spot, e *tree.Entry) error {
	if err := t.release(s.entry, inWorkspace, 0); err != nil {
		return err
	}
	return t.put(s, e)
}

// put is set, for when what was at s lives on.
func (t *txn) put(s spot, e *tree.Entry) (err error) {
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
func (t *txn) makeParents(s *spot) error {
	for ; s.found < len(s.names)-1; s.found++ {
		if err := t.set(
			spot{names: s.names[:s.found+1], found: s.found},
			new(newEntry(t.owner, tree.Dir, 0o755)),
		); err != nil {
			return err
		}
	}
	return nil
}

func malformedName(name string) bool {
	return name == "" || name == "." || name == ".." || len(name) > maxName || strings.ContainsRune(name, 0)
}

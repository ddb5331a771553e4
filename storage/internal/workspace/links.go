package workspace

import (
	"strconv"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage/internal/tree"
)

// A tree gives each entry one path, so a file with several names cannot be in its directories. It
// is in Root.Linked, under its inode number and with a count of its names, and each name is a Link.
// Only a guest makes such files.

func inodeName(inode uint64) string { return strconv.FormatUint(inode, 16) }

// follow returns the file that a Link names, under the Link's name. It returns other entries as they are.
func follow(c tree.Chunks, linked tree.Entry, e *tree.Entry) (*tree.Entry, error) {
	if e == nil || e.Kind != tree.Link {
		return e, nil
	}
	file, err := linked.Lookup(c, inodeName(e.Inode))
	if err != nil {
		return nil, err
	} else if file == nil {
		return nil, sandbox.Corrupt.Errorf("%q is a name of a file that the workspace lacks; remove it", e.Name)
	}
	named := *file
	named.Name, named.Inode = e.Name, e.Inode
	return &named, nil
}

// visible is follow for the file API and isolates, which see no pipes, sockets or devices.
func visible(c tree.Chunks, linked tree.Entry, e *tree.Entry) (*tree.Entry, error) {
	e, err := follow(c, linked, e)
	if e == nil || e.Kind == tree.Special {
		return nil, err
	}
	return e, nil
}

// child returns the visible entry of a directory with a name, or nil.
func (t *txn) child(dir *tree.Entry, name string) (*tree.Entry, error) {
	e, err := dir.Lookup(t.c, name)
	if err != nil {
		return nil, err
	}
	return visible(t.c, t.Linked, e)
}

// setInode puts a file in a table, or with nil removes it.
func (t *txn) setInode(table *tree.Entry, inode uint64, file *tree.Entry) (err error) {
	table.Kind = tree.Dir
	*table, err = table.With(t.c, inodeName(inode), file)
	return err
}

// release accounts for the loss of a name, and of all the names below it. If a file has lost its last
// name and keep is set, the file moves to Root.Unlinked under that number.
func (t *txn) release(e *tree.Entry, keep uint64) error {
	switch {
	case e == nil:
		return nil
	case e.Kind == tree.Dir:
		return t.releaseChildren(e)
	case e.Kind == tree.Link || e.Inode != 0:
		file, err := t.Linked.Lookup(t.c, inodeName(e.Inode))
		if file == nil {
			return err
		}
		fewer := *file
		fewer.Links--
		if fewer.Links > 0 {
			return t.setInode(&t.Linked, e.Inode, &fewer)
		}
		if err := t.setInode(&t.Linked, e.Inode, nil); err != nil {
			return err
		}
		e = &fewer
	}
	if keep == 0 {
		return nil
	}
	return t.setInode(&t.Unlinked, keep, e)
}

func (t *txn) releaseChildren(dir *tree.Entry) error {
	for e, err := range dir.Children(t.c, "") {
		if err != nil || t.Linked.Count == 0 {
			return err
		}
		if err := t.release(e, 0); err != nil {
			return err
		}
	}
	return nil
}

// separate returns a copy of an entry that shares no file with the original.
func (t *txn) separate(original tree.Entry) (tree.Entry, error) {
	if original.Kind != tree.Dir {
		file, err := follow(t.c, t.Linked, &original)
		if err != nil {
			return original, err
		}
		file.Inode, file.Links = 0, 0
		return file.Save(t.c)
	}
	copied := original
	for e, err := range original.Children(t.c, "") {
		if err != nil || t.Linked.Count == 0 {
			return copied, err
		} else if e.Kind != tree.Dir && e.Kind != tree.Link {
			continue
		}
		child, err := t.separate(*e)
		if err == nil && child != *e {
			copied, err = copied.With(t.c, e.Name, &child)
		}
		if err != nil {
			return copied, err
		}
	}
	return copied, nil
}

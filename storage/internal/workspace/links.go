package workspace

import (
	"cmp"
	"strconv"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage/internal/tree"
)

// This file implements hard links, which only a guest can make. A tree gives each entry one path, so a file with
// several names cannot be kept in its directories. The file is in Root.Linked or Root.LinkedOutside instead, under its
// inode number and with a count of its names. Each name is an entry of kind Link.

// inSystem and inWorkspace are the two areas in which a name can be. The value is what a name adds to Extra.Inside.
const inSystem, inWorkspace = 0, 1

func inodeName(inode uint64) string { return strconv.FormatUint(inode, 16) }

// follow returns the file that a Link names, under the Link's name. It returns other entries as they are.
func follow(c tree.Chunks, linked tree.Entry, e *tree.Entry) (*tree.Entry, error) {
	if e == nil || e.Kind != tree.Link {
		return e, nil
	}
	file, err := linked.Lookup(c, inodeName(e.Inode))
	if err != nil {
		return nil, err
	}
	if file == nil {
		return nil, sandbox.Corrupt.Errorf("%q is a name of a file that the workspace lacks; remove it", e.Name)
	}
	named := *file
	named.Name = e.Name
	named.Inode = e.Inode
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

// child returns the directory's visible entry with the given name, or nil.
func (t *txn) child(dir *tree.Entry, name string) (*tree.Entry, error) {
	e, err := dir.Lookup(t.c, name)
	if err != nil {
		return nil, err
	}
	return visible(t.c, t.Linked, e)
}

// setInode puts a file in a table of inodes, or removes the inode if file is nil.
func (t *txn) setInode(table *tree.Entry, inode uint64, file *tree.Entry) (err error) {
	table.Kind = tree.Dir
	*table, err = table.With(t.c, inodeName(inode), file)
	return err
}

// linked returns the linked file with the given inode number, or nil, and the table that holds the file.
func (t *txn) linked(inode uint64) (file, table *tree.Entry, err error) {
	for _, table = range []*tree.Entry{&t.Linked, &t.LinkedOutside} {
		file, err = table.Lookup(t.c, inodeName(inode))
		if file != nil || err != nil {
			break
		}
	}
	return file, table, err
}

// follow returns the file that a Link refers to, from Root.Linked or Root.LinkedOutside. It returns other entries as
// they are.
func (t *txn) follow(e *tree.Entry) (*tree.Entry, error) {
	if e == nil || e.Kind != tree.Link {
		return e, nil
	}
	_, table, err := t.linked(e.Inode)
	if err != nil {
		return nil, err
	}
	return follow(t.c, *table, e)
}

// addLinks adds links to the count of a linked file's names, and inside to the count of its names in the workspace. If
// no name is left, it removes the file from its table and returns it.
func (t *txn) addLinks(inode uint64, links, inside int) (nameless *tree.Entry, _ error) {
	was, table, err := t.linked(inode)
	if was == nil {
		return nil, err
	}
	if err := t.setInode(table, inode, nil); err != nil {
		return nil, err
	}
	file := *was
	file.Links = uint32(int(file.Links) + links)
	file.Inside = uint32(int(file.Inside) + inside)
	switch {
	case file.Links == 0:
		return &file, nil
	case file.Inside == 0:
		return nil, t.setInode(&t.LinkedOutside, inode, &file)
	}
	return nil, t.setInode(&t.Linked, inode, &file)
}

// addLinksBelow calls addLinks for each name of a linked file at or below e.
func (t *txn) addLinksBelow(e *tree.Entry, links, inside int) error {
	if e == nil || links == 0 && inside == 0 || t.Linked.Count+t.LinkedOutside.Count == 0 {
		return nil
	}
	if e.Inode != 0 {
		_, err := t.addLinks(e.Inode, links, inside)
		return err
	}
	if e.Kind != tree.Dir {
		return nil
	}
	for child, err := range e.Children(t.c, "") {
		if err == nil {
			err = t.addLinksBelow(child, links, inside)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// release accounts for the removal of a name, and of all the names below it. Where is inSystem or inWorkspace. If a
// file loses its last name and keep is not 0, the file moves to Root.Unlinked under the inode number keep.
func (t *txn) release(e *tree.Entry, where int, keep uint64) (err error) {
	if e == nil || e.Kind == tree.Dir {
		return t.addLinksBelow(e, -1, -where)
	}
	if e.Inode != 0 {
		e, err = t.addLinks(e.Inode, -1, -where)
	}
	if e == nil || keep == 0 {
		return err
	}
	if other, _, err := t.linked(keep); other != nil || err != nil {
		return cmp.Or(err, badOp("kept a removed file under the number of another"))
	}
	return t.setInode(&t.Unlinked, keep, e)
}

// copyWithoutLinks returns a copy of an entry in which every hard link has become an independent file.
func (t *txn) copyWithoutLinks(original tree.Entry) (tree.Entry, error) {
	if original.Kind != tree.Dir {
		file, err := follow(t.c, t.Linked, &original)
		if err != nil {
			return original, err
		}
		file.Inode = 0
		file.Links = 0
		file.Inside = 0
		return file.Save(t.c)
	}
	copied := original
	for e, err := range original.Children(t.c, "") {
		if err != nil || t.Linked.Count == 0 {
			return copied, err
		}
		if e.Kind != tree.Dir && e.Kind != tree.Link {
			continue
		}
		child, err := t.copyWithoutLinks(*e)
		if err == nil && child != *e {
			copied, err = copied.With(t.c, e.Name, &child)
		}
		if err != nil {
			return copied, err
		}
	}
	return copied, nil
}

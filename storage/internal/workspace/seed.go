package workspace

import (
	"bufio"
	"cmp"
	"io"
	"strconv"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/internal/volume"
	"github.com/sandbar-edge/sandbar/storage/internal/chunks"
	"github.com/sandbar-edge/sandbar/storage/internal/tree"
)

// A guest that is started ahead of its sandbox has files before it has a tree. They are in a
// workspace of their own, which a seed keeps in a file, until a sandbox's tree adopts them.

// eachRecord visits the chunks that some reach, once each, and each after all that it refers to.
func eachRecord(c chunks.Handle, roots []sandbox.Hash, visit func(chunks.Record) error) error {
	seen := map[sandbox.Hash]bool{{}: true}
	var walk func([]sandbox.Hash) error
	walk = func(hashes []sandbox.Hash) error {
		for _, h := range hashes {
			if seen[h] {
				continue
			}
			seen[h] = true
			record, chunk, err := chunks.RecordOf(c, h)
			if err == nil {
				err = walk(chunk.Refs)
			}
			if err == nil {
				err = visit(record)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	return walk(roots)
}

func (w *Workspace) WriteSeed(to io.Writer) error {
	return w.aside(func(t *txn) error {
		t.Machine = tree.Entry{}
		root, err := t.Hash(t.c)
		if err != nil {
			return err
		}
		out := bufio.NewWriter(to)
		err = eachRecord(t.c, []sandbox.Hash{root}, func(record chunks.Record) error {
			_, err := out.Write(record.Bytes)
			return err
		})
		return cmp.Or(err, out.Flush())
	})
}

func (w *Workspace) Adopt(seed sandbox.Tree, merge bool, attach func(sandbox.Adoption) error) error {
	w.committing <- struct{}{}
	defer func() { <-w.committing }()
	return seed.(*Workspace).aside(func(from *txn) error {
		return w.aside(func(own *txn) error {
			err := eachRecord(from.c, from.Refs(), func(record chunks.Record) error {
				return cmp.Or(own.c.Admit(int64(len(record.Bytes))), own.c.PutRecord(record))
			})
			if err != nil {
				return err
			}
			adoption := sandbox.Adoption{Top: infoOf(&own.Workspace), HadFiles: from.Workspace.Count > 0}
			err = w.read(func(t *txn) (err error) {
				if adoption.Staged, err = t.takeOver(from.Root, merge); err != nil {
					return err
				}
				return cmp.Or(own.c.Lost(), w.keep(t))
			})
			if err != nil {
				return err
			}
			if err = attach(adoption); err != nil {
				w.rollBack(own.Root)
			}
			return err
		})
	})
}

// takeOver gives the tree a seed's files. With merge it gets the seed's workspace too, and stages its own.
func (t *txn) takeOver(seed tree.Root, merge bool) (staged string, _ error) {
	for _, ref := range seed.Refs() {
		t.c.Hold(ref)
	}
	was := t.System
	t.System = seed.System
	t.Unlinked = seed.Unlinked
	t.silent = true
	err := cmp.Or(
		t.release(&was, inSystem, 0),
		t.renumberShared(seed),
		t.takeTable(&t.Linked, seed.Linked), t.takeTable(&t.LinkedOutside, seed.LinkedOutside),
	)
	if err != nil {
		return "", err
	}
	if !merge {
		return "", nil
	}
	own := t.Workspace
	t.Workspace = seed.Workspace
	if own.Count == 0 {
		return "", nil
	}
	if err := t.countBelow(&own, 0, inSystem-inWorkspace); err != nil {
		return "", err
	}
	return t.stage(own)
}

// renumberShared gives a new inode number to each linked file of the workspace whose number a seed uses too.
// Such a file came from the same seed before the system was reset, and may have been changed since.
func (t *txn) renumberShared(seed tree.Root) error {
	inSeed := txn{c: t.c, Root: seed}
	numbers := map[uint64]uint64{}
	for file, err := range t.Linked.Children(t.c, "") {
		if err != nil {
			return err
		}
		inode, err := strconv.ParseUint(file.Name, 16, 64)
		if err != nil {
			return err
		}
		twin, _, err := inSeed.linked(inode)
		if err != nil {
			return err
		}
		if twin != nil {
			numbers[inode] = volume.NewInode()
		}
	}
	if len(numbers) == 0 {
		return nil
	}
	for old, number := range numbers {
		file, _, err := t.linked(old)
		if err != nil {
			return err
		}
		if err := cmp.Or(t.setInode(&t.Linked, old, nil), t.setInode(&t.Linked, number, file)); err != nil {
			return err
		}
	}
	workspace, err := t.renumbered(t.Workspace, numbers)
	if err != nil {
		return err
	}
	t.Workspace, err = workspace.Save(t.c)
	return err
}

// renumbered returns an entry in which each Link that has a key of numbers has that key's value instead.
func (t *txn) renumbered(original tree.Entry, numbers map[uint64]uint64) (tree.Entry, error) {
	result := original
	if original.Kind != tree.Dir {
		result.Inode = cmp.Or(numbers[original.Inode], original.Inode)
		return result, nil
	}
	for e, err := range original.Children(t.c, "") {
		if err != nil {
			return result, err
		}
		child, err := t.renumbered(*e, numbers)
		if err == nil && child != *e {
			result, err = result.With(t.c, e.Name, &child)
		}
		if err != nil {
			return result, err
		}
	}
	return result, nil
}

func (t *txn) takeTable(into *tree.Entry, from tree.Entry) error {
	into.Kind = tree.Dir
	for file, err := range from.Children(t.c, "") {
		if err == nil {
			*into, err = into.With(t.c, file.Name, file)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// rollBack undoes an adoption. Its guest has ended, and has told nobody of anything.
func (w *Workspace) rollBack(to tree.Root) {
	w.read(func(t *txn) error { // which fails only if nothing more will be committed
		to.Machine = t.Machine
		t.Root = to
		for _, ref := range to.Refs() {
			t.c.Hold(ref)
		}
		return w.keep(t)
	})
}

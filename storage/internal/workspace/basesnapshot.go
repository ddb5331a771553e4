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

// A base snapshot is a booted VM that belongs to no sandbox yet. Its files are in a workspace of their own, which is
// saved in a file beside the VM's memory. When a sandbox takes such a VM, the sandbox's tree adopts those files.

// eachRecord visits every chunk that roots reach, once, and after all the chunks that it refers to.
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

func (w *Workspace) WriteBaseSnapshot(to io.Writer) error {
	return w.withPinnedCopy(func(t *txn) error {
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

func (w *Workspace) Adopt(base sandbox.Tree, merge bool, attach func(sandbox.Adoption) error) error {
	w.committing <- struct{}{}
	defer func() { <-w.committing }()
	return base.(*Workspace).withPinnedCopy(func(from *txn) error {
		return w.withPinnedCopy(func(own *txn) error {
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

// takeOver gives the tree the system files of a base snapshot. With merge, the tree also takes the base's workspace,
// and stages its own for the guest to merge in.
func (t *txn) takeOver(base tree.Root, merge bool) (staged string, _ error) {
	for _, ref := range base.Refs() {
		t.c.Hold(ref)
	}
	was := t.System
	t.System = base.System
	t.Unlinked = base.Unlinked
	t.silent = true
	err := cmp.Or(
		t.release(&was, inSystem, 0),
		t.renumberShared(base),
		t.takeTable(&t.Linked, base.Linked), t.takeTable(&t.LinkedOutside, base.LinkedOutside),
	)
	if err != nil {
		return "", err
	}
	if !merge {
		return "", nil
	}
	own := t.Workspace
	t.Workspace = base.Workspace
	if own.Count == 0 {
		return "", nil
	}
	if err := t.addLinksBelow(&own, 0, inSystem-inWorkspace); err != nil {
		return "", err
	}
	return t.stage(own)
}

// renumberShared gives a new inode number to each linked file of the workspace whose number the base snapshot also
// uses. Such a file came from the same base before the system was reset, and may have been changed since.
func (t *txn) renumberShared(base tree.Root) error {
	inBase := txn{c: t.c, Root: base}
	numbers := map[uint64]uint64{}
	for file, err := range t.Linked.Children(t.c, "") {
		if err != nil {
			return err
		}
		inode, err := strconv.ParseUint(file.Name, 16, 64)
		if err != nil {
			return err
		}
		twin, _, err := inBase.linked(inode)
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

// renumbered returns a copy of an entry in which the inode number of each Link is mapped through numbers.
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

// rollBack undoes an adoption that failed. The guest has ended, so nobody has seen the adopted files.
func (w *Workspace) rollBack(to tree.Root) {
	w.read(func(t *txn) error {
		// The read fails only if the workspace is closed, and then nothing more is committed.
		to.Machine = t.Machine
		t.Root = to
		for _, ref := range to.Refs() {
			t.c.Hold(ref)
		}
		return w.keep(t)
	})
}

package workspace

import (
	"cmp"
	"path"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage/internal/chunks"
	"github.com/sandbar-edge/sandbar/storage/internal/tree"
)

// machineQuota is more than the largest machine's disk and memory.
var machineQuota = Quota{Bytes: 1 << 40, Entries: 1 << 40}

// aside calls use with the tree as it is now, saved and pinned, and leaves the workspace free.
func (w *Workspace) aside(use func(*txn) error) error {
	t := txn{owner: w.owner}
	err := w.read(func(now *txn) (err error) {
		if t.root, err = now.root.Save(now.c); err == nil {
			w.root, w.unsaved = t.root, 0
			t.machine, t.c = now.machine, now.c.Another(t.root.Ref(), now.machine.Ref())
		}
		return err
	})
	if err != nil {
		return err
	}
	defer t.c.Release()
	return use(&t)
}

// replace makes a directory that was built aside one of the workspace's own.
func (w *Workspace) replace(from chunks.Handle, dir tree.Entry, which func(*txn) *tree.Entry) error {
	return w.update(func(t *txn) error {
		t.c.Hold(dir.Ref())
		*which(t), t.silent = dir, true
		return from.Lost()
	})
}

func rootOf(t *txn) *tree.Entry { return &t.root }

func (w *Workspace) Absorb(pieces sandbox.Pieces) error {
	return w.aside(func(t *txn) error {
		root, err := absorb(t.c, t.root, w.opts.Quota(), pieces)
		if err != nil || root == t.root {
			return err
		}
		return w.replace(t.c, root, rootOf)
	})
}

func (w *Workspace) KeepMachine(files sandbox.Pieces, seen bool) error {
	w.keeping.Lock()
	defer w.keeping.Unlock()
	return w.aside(func(t *txn) error {
		t.machine.Kind = tree.Dir
		machine, err := absorb(t.c, t.machine, machineQuota, files)
		if err == nil && seen {
			if machine, err = machine.With(t.c, sandbox.Seen, &t.root); err == nil {
				machine, err = machine.Save(t.c)
			}
		}
		if err != nil || machine == t.machine {
			return err
		}
		return w.replace(t.c, machine, func(t *txn) *tree.Entry { return &t.machine })
	})
}

func (w *Workspace) MachineFile(name string) sandbox.Pieces {
	return func(take func(sandbox.Piece) error) error {
		return w.aside(func(t *txn) error {
			e, err := t.machine.Lookup(t.c, name)
			if e == nil {
				return err
			}
			return yield(t.c, name, e, take)
		})
	}
}

func (w *Workspace) Whole() sandbox.Pieces {
	return func(take func(sandbox.Piece) error) error {
		return w.aside(func(t *txn) error { return yield(t.c, "", &t.root, take) })
	}
}

func (w *Workspace) Unseen() sandbox.Pieces {
	return func(take func(sandbox.Piece) error) error {
		return w.aside(func(t *txn) error {
			was, err := t.machine.Lookup(t.c, sandbox.Seen)
			if err != nil {
				return err
			}
			return difference(t.c, *cmp.Or(was, &tree.Entry{}), t.root)(take)
		})
	}
}

// relayed is update, for a change that a machine may have to get first.
func (w *Workspace) relayed(path string, change func(*txn) error) error {
	if w.opts.Relay == nil {
		return w.update(change)
	}
	return w.opts.Relay(path, func(deliver func(sandbox.Pieces) error) error {
		if deliver == nil {
			return w.update(change)
		}
		return w.aside(func(t *txn) (err error) {
			was := t.root
			if err = change(t); err == nil {
				t.root, err = t.root.Save(t.c)
			}
			if err == nil && w.opts.Writable != nil {
				err = w.opts.Writable()
			}
			if err := cmp.Or(err, w.opts.Quota().check(was, t.root)); err != nil {
				return err
			} else if err := deliver(difference(t.c, was, t.root)); err != nil {
				return err
			}
			return w.replace(t.c, t.root, rootOf)
		})
	})
}

func difference(c tree.Chunks, was, is tree.Entry) sandbox.Pieces {
	return func(take func(sandbox.Piece) error) error {
		if was.Name = is.Name; was == is {
			return nil
		} else if err := take(pieceOf("", &is)); err != nil {
			return err
		}
		return tree.Diff(c, "", was, is, func(path string, was, is *tree.Entry) error {
			switch {
			case is == nil:
				return take(sandbox.Piece{Entry: &sandbox.Entry{Path: path}})
			case was != nil && was.Kind == tree.Dir && is.Kind == tree.Dir:
				return take(pieceOf(path, is))
			}
			return yield(c, path, is, take)
		})
	}
}

func pieceOf(path string, e *tree.Entry) sandbox.Piece {
	info := infoOf(e)
	return sandbox.Piece{Entry: &sandbox.Entry{Path: path, Type: info.Type, Mode: e.Mode, UID: e.UID, GID: e.GID, ModTime: e.ModTime, Size: info.Size, Target: e.Target}}
}

// yield sends an entry and all below it.
func yield(c tree.Chunks, name string, e *tree.Entry, take func(sandbox.Piece) error) error {
	if err := take(pieceOf(name, e)); err != nil || e.Kind == tree.Symlink {
		return err
	} else if e.Kind == tree.File {
		return e.Blocks(c, func(index int64, data []byte) error { return take(sandbox.Piece{Block: index, Data: data}) })
	}
	for child, err := range e.Children(c, "") {
		if err == nil {
			err = yield(c, path.Join(name, child.Name), child, take)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

package workspace

import (
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage/internal/tree"
)

// Journal returns the sandbox's journal. Its changes are committed with the workspace's, and count against no quota.
func (w *Workspace) Journal() sandbox.Journal { return journal{w} }

type journal struct{ w *Workspace }

func (j journal) List() (list []sandbox.FileInfo, err error) {
	err = j.w.read(func(t *txn) error {
		for e, err := range t.journal.Children(t.c, "") {
			if err != nil {
				return err
			}
			list = append(list, infoOf(e))
		}
		return nil
	})
	return list, err
}

func (j journal) Open(name string) (sandbox.File, error) {
	f, err := j.w.pinEntry(func(t *txn) (resolvedPath, error) {
		e, err := t.journal.Lookup(t.c, name)
		if e == nil && err == nil {
			err = sandbox.NotFound.Errorf("the sandbox's journal has no %.100q", name)
		}
		return resolvedPath{entry: e}, err
	})
	if err != nil {
		return nil, err
	}
	return f, nil
}

func (j journal) Write(name string, data []byte, more bool) error {
	return j.change(name, func(t *txn, was *tree.Entry) (*tree.Entry, error) {
		e := newEntry(sandbox.DefaultOwner, tree.File, 0o600)
		if more && was != nil {
			e = *was
		}
		if err := t.c.Admit(int64(len(data))); err != nil {
			return nil, err
		}
		e, err := e.WriteAt(t.c, data, e.Size)
		return &e, err
	})
}

func (j journal) Remove(name string) error {
	return j.change(name, func(*txn, *tree.Entry) (*tree.Entry, error) { return nil, nil })
}

func (j journal) change(name string, to func(t *txn, was *tree.Entry) (*tree.Entry, error)) error {
	return j.w.update(func(t *txn) error {
		was, err := t.journal.Lookup(t.c, name)
		if err != nil {
			return err
		}
		is, err := to(t, was)
		if err != nil || is == nil && was == nil {
			return err
		}
		t.journal.Kind = tree.Dir
		t.silent = true
		if t.journal, err = t.journal.With(t.c, name, is); err == nil {
			t.journal, err = t.journal.Save(t.c)
		}
		return err
	})
}

package workspace

import (
	"fmt"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage/internal/chunks"
	"github.com/sandbar-edge/sandbar/storage/internal/tree"
)

// machineQuota is more than the largest machine's memory.
var machineQuota = Quota{Bytes: 1 << 40, Entries: 1 << 40}

// withPinnedCopy calls use with a saved and pinned copy of the current tree. The workspace is unlocked meanwhile.
func (w *Workspace) withPinnedCopy(use func(*txn) error) error {
	t := txn{owner: w.owner}
	err := w.read(func(now *txn) (err error) {
		if t.Root, err = now.Root.Save(now.c); err != nil {
			return err
		}
		w.files = t.Root
		w.unsaved = 0
		t.c = now.c.Another(t.Refs()...)
		return nil
	})
	if err != nil {
		return err
	}
	defer t.c.Release()
	return use(&t)
}

// replace installs a directory that was built on a pinned copy. Which selects the directory of the Root to replace.
func (w *Workspace) replace(from chunks.Handle, dir tree.Entry, which func(*txn) *tree.Entry) error {
	return w.update(func(t *txn) error {
		t.c.Hold(dir.Ref())
		*which(t), t.silent = dir, true
		return from.Lost()
	})
}

// ApplyDiff applies a diff to a temporary workspace, entirely or not at all. Nothing else may change the workspace
// meanwhile.
func (w *Workspace) Absorb(diff sandbox.Diff) error {
	return w.withPinnedCopy(func(t *txn) error {
		root, err := applyDiff(t.c, t.Workspace, w.opts.Quota(), diff)
		if err != nil || root == t.Workspace {
			return err
		}
		return w.replace(t.c, root, func(t *txn) *tree.Entry { return &t.Workspace })
	})
}

// machineAllowance is how many bytes of each change to a machine's files are stored even when the namespace has used
// its share of the disk. It covers what a start and a stop record, so a VM can still start in order to delete files.
const machineAllowance = 64 << 10

// An allowanceHandle admits its first allowance bytes without asking the underlying handle.
type allowanceHandle struct {
	chunks.Handle
	allowance int64
}

func (l *allowanceHandle) Admit(n int64) error {
	if n > l.allowance {
		return l.Handle.Admit(n)
	}
	l.allowance -= n
	return nil
}

func (w *Workspace) KeepMachine(files sandbox.Diff) error {
	w.keeping.Lock()
	defer w.keeping.Unlock()
	return w.withPinnedCopy(func(t *txn) error {
		t.Machine.Kind = tree.Dir
		machine, err := applyDiff(&allowanceHandle{t.c, machineAllowance}, t.Machine, machineQuota, files)
		if err != nil || machine == t.Machine {
			return err
		}
		return w.replace(t.c, machine, func(t *txn) *tree.Entry { return &t.Machine })
	})
}

func (w *Workspace) MachineFile(name string) sandbox.Diff {
	return func(take func(sandbox.DiffPart) error) error {
		file, err := w.pinEntry(func(t *txn) (resolvedPath, error) {
			e, err := t.Machine.Lookup(t.c, name)
			if e == nil && err == nil {
				err = errNoMachineFile
			}
			return resolvedPath{entry: e}, err
		})
		if err == errNoMachineFile {
			return nil
		}
		if err != nil {
			return err
		}
		defer file.Close()
		entry := sandbox.Entry{Path: name, Type: sandbox.TypeFile, Size: file.entry.Size}
		if err := take(sandbox.DiffPart{Entry: &entry}); err != nil {
			return err
		}
		return file.entry.Blocks(file.pin, func(index int64, data []byte) error {
			return take(sandbox.DiffPart{Block: index, Data: data})
		})
	}
}

var errNoMachineFile = sandbox.NotFound.Errorf("the machine has no such file")

func (w *Workspace) Fingerprint() (fingerprint string, _ error) {
	err := w.withPinnedCopy(func(t *txn) error {
		top := t.Workspace
		seen := chunks.Chunk{
			Refs: []sandbox.Hash{top.Ref(), t.System.Ref(), t.Linked.Ref(), t.LinkedOutside.Ref(), t.Unlinked.Ref()},
			Data: fmt.Append(nil, top.Mode, top.UID, top.GID, top.ModTime),
		}
		fingerprint = fmt.Sprintf("%.32s", seen.Hash())
		return nil
	})
	return fingerprint, err
}

func (w *Workspace) ClearSystem() error {
	return w.update(func(t *txn) error {
		system := t.System
		system.Kind = tree.Dir
		t.silent = system.Count > 0
		t.System = tree.Entry{}
		t.Unlinked = tree.Entry{}
		return t.release(&system, inSystem, 0)
	})
}

func (w *Workspace) DropUnlinked() error {
	return w.read(func(t *txn) error {
		if t.Unlinked.Count == 0 {
			return nil
		}
		t.Unlinked = tree.Entry{}
		return w.keep(t)
	})
}

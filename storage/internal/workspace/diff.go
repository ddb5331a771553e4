package workspace

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage/internal/chunks"
	"github.com/sandbar-edge/sandbar/storage/internal/tree"
)

// A diffApplier applies a diff to a saved directory. The diff may come from a hostile guest.
type diffApplier struct {
	c     chunks.Handle
	root  tree.Entry
	quota Quota
	// limit bounds the directory's size while the diff is applied. It is above the quota, because a new file may arrive
	// before an old file is removed. room is what is left of the total that the diff may bring.
	limit, room Quota
	grafts      int

	names []string // the path of the file that is being built
	file  *tree.Builder
}

func applyDiff(c chunks.Handle, root tree.Entry, quota Quota, diff sandbox.Diff) (tree.Entry, error) {
	a := &diffApplier{c: c, root: root, quota: quota, limit: Quota{root.Size + quota.Bytes, root.Count + quota.Entries}}
	a.room = Quota{a.limit.Bytes, 2 * a.limit.Entries}
	err := diff(func(p sandbox.DiffPart) error {
		switch {
		case p.Entry != nil:
			return a.entry(p.Entry)
		case a.file == nil:
			return sandbox.GuestFailed.Errorf("the sandbox sent a block without a file")
		}
		a.room.Bytes -= int64(max(len(p.Data), 1))
		if a.room.Bytes < 0 {
			return quota.tooManyBytes()
		}
		return a.file.Add(p.Block, p.Data, c.Admit)
	})
	if err == nil {
		err = a.finishFile()
	}
	if err != nil {
		return root, err
	}
	return a.root.Save(c)
}

func splitPath(path string) ([]string, error) {
	if path == "" {
		return nil, nil
	}
	names := strings.Split(path, "/")
	if len(path) > maxPath || len(names) > maxDepth {
		return nil, sandbox.InvalidPath.Errorf(
			"%.200q is more than %d bytes long or %d directories deep, so it cannot be read",
			path, maxPath, maxDepth)
	}
	if slices.ContainsFunc(names, malformedName) {
		return nil, sandbox.GuestFailed.Errorf("the sandbox sent the malformed path %.200q", path)
	}
	return names, nil
}

// lookUp returns the entry at a path, or nil. It follows no symbolic link.
func (a *diffApplier) lookUp(names []string) (at *tree.Entry, err error) {
	at = new(a.root)
	for _, name := range names {
		if at == nil || at.Kind != tree.Dir {
			return nil, sandbox.GuestFailed.Errorf(
				"the sandbox sent %.200q before its directory",
				strings.Join(names, "/"),
			)
		}
		if at, err = at.Lookup(a.c, name); err != nil {
			return nil, err
		}
	}
	return at, nil
}

func (a *diffApplier) entry(from *sandbox.Entry) error {
	a.room.Entries--
	if a.room.Entries < 0 {
		return a.quota.tooManyEntries()
	}
	names, err := splitPath(from.Path)
	if err := cmp.Or(err, a.finishFile()); err != nil {
		return err
	}
	was, err := a.lookUp(names)
	if err != nil {
		return err
	}
	var e tree.Entry
	switch {
	case from.Type == sandbox.TypeDir && was != nil && was.Kind == tree.Dir:
		e = *was
	case from.Type == sandbox.TypeDir:
		e.Kind = tree.Dir
	case len(names) == 0:
		return sandbox.GuestFailed.Errorf("the sandbox sent a file in place of the top directory")
	case from.Type == "":
		return a.graft(names, nil)
	case from.Type == sandbox.TypeSymlink && from.Target != "" && len(from.Target) <= maxPath:
		e.Kind, e.Target, e.Size = tree.Symlink, from.Target, int64(len(from.Target))
	case from.Type == sandbox.TypeFile && from.Size >= 0:
		e.Kind = tree.File
		e.Size = from.Size
	default:
		return sandbox.GuestFailed.Errorf("the sandbox sent a malformed entry for %.200q", from.Path)
	}
	e.Mode = from.Mode & 0o7777
	e.UID = from.UID
	e.GID = from.GID
	e.ModTime = from.ModTime
	if e.Kind != tree.File {
		return a.graft(names, &e)
	}
	if e.Size > max(a.quota.Bytes, a.root.Size) {
		return a.quota.tooManyBytes()
	}
	a.names = names
	a.file, err = e.Build(a.c, was)
	return err
}

func (a *diffApplier) finishFile() error {
	if a.file == nil {
		return nil
	}
	e, err := a.file.Finish()
	a.file = nil
	if err != nil {
		return err
	}
	return a.graft(a.names, &e)
}

func (a *diffApplier) graft(names []string, e *tree.Entry) (err error) {
	a.grafts++
	if a.root, err = a.root.Graft(a.c, names, e, 0); err != nil {
		return err
	}
	if a.root.Size > a.limit.Bytes {
		return a.quota.tooManyBytes()
	}
	if a.grafts%8192 == 0 {
		// Saving now and then keeps the memory bounded.
		if err = a.c.Admit(8192 * entryCost); err == nil {
			a.root, err = a.root.Save(a.c)
		}
	}
	return err
}

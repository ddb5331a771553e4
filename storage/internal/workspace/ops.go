package workspace

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage/internal/tree"
)

func infoOf(e *tree.Entry) sandbox.FileInfo {
	info := sandbox.FileInfo{
		Name:       e.Name,
		Type:       sandbox.TypeDir,
		Mode:       e.Mode,
		UID:        e.UID,
		GID:        e.GID,
		ModifiedAt: time.Unix(0, e.ModTime).UTC(),
	}
	switch e.Kind {
	case tree.File:
		info.Type = sandbox.TypeFile
		info.Size = e.Size
	case tree.Symlink:
		info.Type = sandbox.TypeSymlink
		info.Size = int64(len(e.Target))
		info.Target = e.Target
	}
	return info
}

func (w *Workspace) Stat(path string, follow bool) (info sandbox.FileInfo, resolved string, err error) {
	err = w.read(func(t *txn) error {
		s, err := t.existing(path, follow)
		if err == nil {
			info, resolved = infoOf(s.entry), s.path()
			info.Stamp = s.entry.Stamp()
		}
		return err
	})
	return info, resolved, err
}

func (w *Workspace) List(path, after string, limit int) ([]sandbox.FileInfo, error) {
	list := []sandbox.FileInfo{}
	err := w.read(func(t *txn) error {
		s, err := t.dir(path)
		if err != nil {
			return err
		}
		for e, err := range s.entry.Children(t.c, after) {
			if err == nil {
				e, err = visible(t.c, t.Linked, e)
			}
			if err != nil || len(list) == limit {
				return err
			}
			if e != nil {
				list = append(list, infoOf(e))
			}
		}
		return nil
	})
	return list, err
}

func (w *Workspace) ReadAt(path string, p []byte, offset int64) (n int, err error) {
	if offset < 0 {
		return 0, sandbox.Invalid.Errorf("offset %d is negative", offset)
	}
	err = w.read(func(t *txn) error {
		s, err := t.file(path)
		if err == nil {
			n, err = s.entry.ReadAt(t.c, p, offset)
		}
		return err
	})
	return n, err
}

// SizeOf returns the bytes of all files at or below a path, or 0 if it cannot be read.
func (w *Workspace) SizeOf(path string) (size int64) {
	w.read(func(t *txn) error {
		s, err := t.existing(path, true)
		if err == nil {
			size = s.entry.Size
		}
		return err
	})
	return size
}

func (w *Workspace) WriteAt(path string, p []byte, how sandbox.Write) error {
	if how.Offset < 0 {
		return sandbox.Invalid.Errorf("offset %d is negative", how.Offset)
	}
	return w.update(func(t *txn) error {
		s, err := t.resolve(path, true)
		e := newEntry(t.owner, tree.File, cmp.Or(how.Mode, 0o644))
		switch {
		case err != nil:
			return err
		case s.entry == nil && !how.Create:
			return notFound(s)
		case s.entry == nil:
		case how.Exclusive:
			return exists(s)
		case s.entry.Kind == tree.Dir:
			return isDirectory(s)
		case len(p) == 0 && !how.Truncate:
			return nil
		default:
			e = *s.entry
			e.ModTime = time.Now().UnixNano()
		}
		if how.Append {
			how.Offset = e.Size
		}
		// Refuse before any chunk is written, and before a size can overflow.
		if q := w.opts.Quota(); how.Offset > max(q.Bytes, e.Size) {
			return q.tooManyBytes()
		}
		if len(p) > 0 {
			if err := t.c.Admit(int64(len(p))); err != nil {
				return err
			}
		}
		held := e.Unsaved()
		if how.Truncate {
			if e, err = e.Truncate(t.c, how.Offset); err != nil {
				return err
			}
		}
		if e, err = e.WriteAt(t.c, p, how.Offset); err != nil {
			return err
		}
		t.unsaved += max(e.Unsaved()-held, 0)
		return t.modify(s, e)
	})
}

func (w *Workspace) Mkdir(path string, mode uint32, parents bool) (first string, err error) {
	err = w.update(func(t *txn) error {
		s, err := t.resolve(path, parents)
		switch {
		case err != nil:
			return err
		case s.entry != nil && parents && s.entry.Kind == tree.Dir:
			return nil
		case s.entry != nil:
			return exists(s)
		}
		first = resolvedPath{names: s.names[:s.found+1]}.path()
		if parents {
			if err := t.makeParents(&s); err != nil {
				return err
			}
		}
		return t.set(s, new(newEntry(t.owner, tree.Dir, cmp.Or(mode, 0o755))))
	})
	return first, err
}

// Remove removes a file or a directory. Given the workspace's own directory, it only empties the directory.
func (w *Workspace) Remove(path string, recursive bool) error {
	return w.update(func(t *txn) error {
		s, err := t.existing(path, false)
		switch {
		case err != nil:
			return err
		case s.entry.Count > 0 && !recursive:
			return sandbox.NotEmpty.Errorf("%q is not empty; remove it recursively", s.path())
		case len(s.names) > 0:
			return t.set(s, nil)
		}
		t.Workspace = newEntry(t.owner, tree.Dir, t.Workspace.Mode)
		for e, err := range s.entry.Children(t.c, "") {
			if err != nil {
				return err
			}
			t.note(sandbox.Root+"/"+e.Name, e, nil)
		}
		return t.release(s.entry, inWorkspace, 0)
	})
}

// resolvePair resolves the source and the destination of a rename or a copy, which may be the same path.
func (t *txn) resolvePair(from, to string, follow bool) (src, dst resolvedPath, err error) {
	if src, err = t.existing(from, follow); err != nil {
		return src, dst, err
	}
	dst, err = t.resolve(to, follow)
	if err != nil || slices.Equal(src.names, dst.names) {
		return src, dst, err
	}
	switch {
	case len(dst.names) > len(src.names) && slices.Equal(src.names, dst.names[:len(src.names)]):
		err = sandbox.InvalidPath.Errorf("%q cannot go inside itself", src.path())
	case dst.entry == nil:
	case dst.entry.Kind == tree.Dir && src.entry.Kind != tree.Dir:
		err = isDirectory(dst)
	case dst.entry.Kind != tree.Dir && src.entry.Kind == tree.Dir:
		err = notDirectory(dst)
	case dst.entry.Count > 0:
		err = sandbox.NotEmpty.Errorf("%q is not empty", dst.path())
	}
	if err == nil && len(dst.names) > len(src.names) {
		err = t.checkDepth(src.entry, maxDepth-len(dst.names))
	}
	return src, dst, err
}

// checkDepth refuses a directory with more than depth levels below it.
func (t *txn) checkDepth(dir *tree.Entry, depth int) error {
	if dir.Count <= int64(depth) {
		return nil
	}
	if depth == 0 {
		return sandbox.InvalidPath.Errorf("the result would be more than %d directories deep", maxDepth)
	}
	for e, err := range dir.Children(t.c, "") {
		if err == nil {
			err = t.checkDepth(e, depth-1)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *Workspace) Rename(from, to string) error {
	return w.update(func(t *txn) error {
		src, dst, err := t.resolvePair(from, to, false)
		if err != nil || slices.Equal(src.names, dst.names) {
			return err
		}
		moved := src.entry
		if inode := moved.Inode; inode != 0 {
			if dst.entry != nil && dst.entry.Inode == inode {
				// Renaming one name of a file onto another name of the same file keeps both, as on Linux.
				return nil
			}
			moved = &tree.Entry{Kind: tree.Link, Extra: tree.Extra{Inode: inode}}
		}
		if err := t.put(src, nil); err != nil {
			return err
		}
		return t.set(dst, moved)
	})
}

func (w *Workspace) Copy(from, to string, exclusive bool) error {
	return w.insert(func(t *txn) (resolvedPath, tree.Entry, error) {
		src, dst, err := t.resolvePair(from, to, true)
		if err == nil && exclusive && dst.entry != nil {
			err = exists(dst)
		}
		if err != nil {
			return dst, tree.Entry{}, err
		}
		e, err := t.copyWithoutLinks(*src.entry)
		if err == nil {
			// The entry is saved first. Otherwise each copy of a copy would double the work of the next commit.
			e, err = e.Save(t.c)
		}
		if err != nil {
			return dst, e, err
		}
		e.ModTime = time.Now().UnixNano()
		if e.Kind == tree.Dir {
			return dst, e, t.set(dst, &e)
		}
		return dst, e, t.modify(dst, e)
	})
}

func newSymlink(owner sandbox.Owner, target string) (tree.Entry, error) {
	e := newEntry(owner, tree.Symlink, 0o777)
	e.Target = strings.Clone(target)
	e.Size = int64(len(target))
	if target == "" {
		return e, sandbox.InvalidPath.Errorf("a symbolic link needs a target")
	}
	return e, checkPath(target)
}

// Symlink creates a link to any target. A target outside the workspace is stored, and never followed.
func (w *Workspace) Symlink(target, path string) error {
	e, err := newSymlink(w.owner, target)
	if err != nil {
		return err
	}
	return w.update(func(t *txn) error {
		s, err := t.resolve(path, false)
		if err != nil {
			return err
		}
		if s.entry != nil {
			return exists(s)
		}
		return t.set(s, &e)
	})
}

func (w *Workspace) SetAttrs(path string, attrs sandbox.Attrs) error {
	return w.update(func(t *txn) error {
		s, err := t.existing(path, true)
		if err != nil {
			return err
		}
		e := *s.entry
		if attrs.Mode != nil {
			e.Mode = *attrs.Mode & 0o7777
		}
		if attrs.ModifiedAt != nil {
			e.ModTime = attrs.ModifiedAt.UnixNano()
		}
		return t.modify(s, e)
	})
}

package workspace

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage/internal/chunks"
	"github.com/sandbar-edge/sandbar/storage/internal/tree"
)

// A pinnedEntry is saved and pinned, so it can be read while the workspace changes or closes.
type pinnedEntry struct {
	entry tree.Entry
	// linked is the table of the files that a directory's Links name.
	linked tree.Entry
	pin    chunks.Handle
}

func (w *Workspace) pinEntry(find func(*txn) (resolvedPath, error)) (*pinnedEntry, error) {
	var f pinnedEntry
	err := w.read(func(t *txn) error {
		s, err := find(t)
		if err != nil {
			return err
		}
		f.entry, err = s.entry.Save(t.c)
		if err == nil && f.entry.Kind == tree.Dir {
			f.linked, err = t.Linked.Save(t.c)
		}
		if err == nil {
			f.pin = t.c.Another(f.entry.Ref(), f.linked.Ref())
		}
		return err
	})
	return &f, err
}

func (f *pinnedEntry) Info() sandbox.FileInfo { return infoOf(&f.entry) }
func (f *pinnedEntry) ETag() string           { return etag(f.entry) }
func (f *pinnedEntry) Close() error {
	f.pin.Release()
	return nil
}

func (f *pinnedEntry) ReadAt(p []byte, offset int64) (int, error) {
	n, err := f.entry.ReadAt(f.pin, p, offset)
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

// etag returns a saved file's entity tag, which depends only on the file's content.
func etag(e tree.Entry) string { return fmt.Sprintf(`"%.32s-%x"`, e.Ref(), e.Size) }

func (w *Workspace) Open(path string) (sandbox.File, error) {
	f, err := w.pinEntry(func(t *txn) (resolvedPath, error) { return t.file(path) })
	if err != nil {
		return nil, err
	}
	return f, nil
}

// An upload stores incoming content without locking the workspace.
type upload struct {
	ctx   context.Context
	pin   chunks.Handle
	quota Quota
	owner sandbox.Owner
	room  int64 // bytes that may still come
}

// beginUpload starts an upload. It may bring as many bytes as the quota has left, plus the size of the entry that it
// will replace, which look finds.
func (w *Workspace) beginUpload(ctx context.Context, look func(*txn) (resolvedPath, error)) (*upload, error) {
	u := &upload{ctx: ctx, quota: w.opts.Quota(), owner: w.owner}
	return u, w.read(func(t *txn) error {
		s, err := look(t)
		if err != nil {
			return err
		}
		u.room = max(u.quota.Bytes-usage(t.Root).Bytes, 0)
		if s.entry != nil {
			u.room += s.entry.Size
		}
		u.pin = t.c.Another()
		return nil
	})
}

func (u *upload) admit(n int64) error {
	u.room -= n
	if u.room < 0 {
		return u.quota.tooManyBytes()
	}
	if u.ctx.Err() != nil {
		return context.Cause(u.ctx)
	}
	return u.pin.Admit(n)
}

// placeUploaded puts an uploaded entry at s, and moves it from the upload's pin to the workspace's pin.
func (t *txn) placeUploaded(s resolvedPath, e tree.Entry) error {
	t.c.Hold(e.Ref())
	if err := t.makeParents(&s); err != nil {
		return err
	}
	return t.modify(s, e)
}

func (w *Workspace) Put(ctx context.Context, path string, content io.Reader, put sandbox.Put) (string, error) {
	if strings.HasSuffix(path, "/") {
		return "", sandbox.IsDirectory.Errorf("%q ends in a slash, so it names a directory; give a file's path", path)
	}
	// The preconditions are checked before the upload, to avoid a useless upload, and after it, to be atomic.
	target := func(t *txn) (resolvedPath, error) {
		s, err := t.resolve(path, true)
		if err != nil {
			return s, err
		}
		return s, t.precondition(s, put)
	}
	u, err := w.beginUpload(ctx, target)
	if err != nil {
		return "", err
	}
	defer u.pin.Release()
	e, err := newEntry(u.owner, tree.File, 0o644).Fill(u.pin, content, u.admit)
	if err != nil {
		return "", err
	}
	return etag(e), w.insert(func(t *txn) (resolvedPath, tree.Entry, error) {
		s, err := target(t)
		if err != nil {
			return s, e, err
		}
		if s.entry != nil {
			e.Mode = s.entry.Mode
			e.UID = s.entry.UID
			e.GID = s.entry.GID
			e.Xattrs = s.entry.Xattrs
		}
		if put.Mode != nil {
			e.Mode = *put.Mode & 0o7777
		}
		if err := u.pin.Lost(); err != nil {
			return s, e, err
		}
		return s, e, t.placeUploaded(s, e)
	})
}

func (t *txn) precondition(s resolvedPath, put sandbox.Put) error {
	if s.entry != nil && s.entry.Kind == tree.Dir {
		return isDirectory(s)
	}
	if put.IfMatch == "" && put.IfNoneMatch == "" {
		return nil
	}
	current := ""
	if s.entry != nil {
		saved, err := s.entry.Save(t.c)
		if err != nil {
			return err
		}
		current = etag(saved)
	}
	if put.IfMatch != "" && !sandbox.MatchesETag(put.IfMatch, current) {
		return sandbox.PreconditionFailed.Errorf("%q does not have the ETag given in If-Match; read it again", s.path())
	}
	if sandbox.MatchesETag(put.IfNoneMatch, current) {
		return sandbox.PreconditionFailed.Errorf("%q exists, which If-None-Match forbids", s.path())
	}
	return nil
}

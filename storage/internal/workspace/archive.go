package workspace

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/internal/volume"
	"github.com/sandbar-edge/sandbar/storage/internal/tree"
)

// Import first builds the archive as a separate tree, and then merges that tree into dir. Neither step follows a
// symbolic link, so no entry can land outside dir.
func (w *Workspace) Import(ctx context.Context, dir string, archive io.Reader) error {
	target := func(t *txn) (resolvedPath, error) {
		s, err := t.resolve(dir, true)
		if err == nil && s.entry != nil && s.entry.Kind != tree.Dir {
			err = notDirectory(s)
		}
		return s, err
	}
	u, err := w.beginUpload(ctx, target)
	if err != nil {
		return err
	}
	defer u.pin.Release()
	built, err := u.unpack(archive)
	if err != nil {
		if !errors.As(err, new(*sandbox.Error)) {
			err = sandbox.InvalidArchive.Errorf(
				"the body is not a whole tar or tar.gz archive (%v); nothing was changed",
				err,
			)
		}
		return err
	}
	return w.insert(func(t *txn) (resolvedPath, tree.Entry, error) {
		s, err := target(t)
		if err == nil {
			err = cmp.Or(u.pin.Lost(), t.checkDepth(&built, maxDepth-len(s.names)))
		}
		if err != nil {
			return s, built, err
		}
		if s.entry == nil {
			return s, built, t.placeUploaded(s, built)
		}
		t.c.Hold(built.Ref())
		return s, built, t.merge(s, built)
	})
}

// merge puts the children of from into the directory at s.
func (t *txn) merge(s resolvedPath, from tree.Entry) error {
	for e, err := range from.Children(t.c, "") {
		if err != nil {
			return err
		}
		child := resolvedPath{names: append(slices.Clip(s.names), e.Name), found: len(s.names)}
		if child.entry, err = t.child(s.entry, e.Name); err != nil {
			return err
		}
		switch {
		case child.entry != nil && child.entry.Kind == tree.File && e.Kind == tree.File:
			err = t.modify(child, *e)
		case child.entry == nil || child.entry.Kind != tree.Dir:
			err = t.set(child, e)
		case e.Kind == tree.Dir:
			err = t.merge(child, *e)
		default:
			err = sandbox.IsDirectory.Errorf(
				"%q is a directory, and the archive has a file there; nothing was changed",
				child.path(),
			)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (u *upload) unpack(archive io.Reader) (tree.Entry, error) {
	t := &txn{c: u.pin, owner: u.owner, keepTimes: true}
	t.Workspace = newEntry(u.owner, tree.Dir, 0o755)
	buffered := bufio.NewReader(archive)
	archive = buffered
	if magic, _ := buffered.Peek(2); string(magic) == "\x1f\x8b" {
		var err error
		if archive, err = gzip.NewReader(buffered); err != nil {
			return t.Workspace, err
		}
	}
	for r, count := tar.NewReader(noEOFReader{archive}), int64(1); ; count++ {
		header, err := r.Next()
		if err == io.EOF {
			break
		}
		if err != nil {
			return t.Workspace, err
		}
		if max(count/2, t.Workspace.Count) > u.quota.Entries {
			return t.Workspace, u.quota.tooManyEntries()
		}
		if err := u.add(t, header, r); err != nil {
			return t.Workspace, err
		}
		t.changes = nil
		if count%8192 == 0 {
			if t.Workspace, err = t.Workspace.Save(t.c); err != nil {
				return t.Workspace, err
			}
		}
	}
	// gzip verifies its checksum only at the end of the stream, which comes after the tar's padding.
	if _, err := io.CopyN(io.Discard, archive, 1<<20); err != nil && err != io.EOF {
		return t.Workspace, err
	}
	return t.Workspace.Save(t.c)
}

// noEOFReader turns the end of a stream into an error. A complete tar ends with marker blocks, so its reader never
// reaches the end of the stream. archive/tar alone would accept an archive that is cut between two entries.
type noEOFReader struct{ io.Reader }

func (w noEOFReader) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if err == io.EOF {
		err = nil
		if n == 0 {
			err = io.ErrUnexpectedEOF
		}
	}
	return n, err
}

// resolveArchivePath resolves the name of an archive's entry. It refuses a name that passes through ".." or a link.
func (t *txn) resolveArchivePath(name string) (resolvedPath, error) {
	if err := checkPath(name); err != nil {
		return resolvedPath{}, err
	}
	if path.IsAbs(name) || slices.Contains(strings.Split(name, "/"), "..") {
		return resolvedPath{}, sandbox.InvalidArchive.Errorf(
			`entry %q is absolute or has ".." in it; nothing was changed`,
			name,
		)
	}
	s, err := t.resolve(path.Clean(name), false)
	if errors.Is(err, sandbox.OutsideWorkspace) || err == nil && s.path() != path.Join(sandbox.Root, name) {
		err = sandbox.InvalidArchive.Errorf("entry %q lies behind a symbolic link; nothing was changed", name)
	}
	return s, err
}

func (u *upload) add(t *txn, header *tar.Header, content io.Reader) error {
	if header.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	s, err := t.resolveArchivePath(header.Name)
	if err != nil {
		return err
	}
	e := newEntry(t.owner, tree.File, uint32(header.Mode))
	switch header.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse:
		if header.Size > u.room {
			return u.quota.tooManyBytes()
		}
		e, err = e.Fill(t.c, content, u.admit)
	case tar.TypeDir:
		e.Kind = tree.Dir
		if s.entry != nil && s.entry.Kind == tree.Dir {
			e = *s.entry
			e.Mode = uint32(header.Mode) & 0o7777
		}
	case tar.TypeSymlink:
		e, err = newSymlink(t.owner, header.Linkname)
	case tar.TypeFifo:
		e.Kind = tree.Special
		e.Mode = volume.TypePipe | e.Mode
	case tar.TypeLink:
		// A hard link becomes a copy.
		original, err := t.resolveArchivePath(header.Linkname)
		if err != nil || original.entry == nil || original.entry.Kind == tree.Dir {
			return sandbox.InvalidArchive.Errorf(
				"hard link %q points to %q, which is not an earlier file of the archive",
				header.Name,
				header.Linkname,
			)
		}
		e = *original.entry
	default:
		return sandbox.InvalidArchive.Errorf(
			"entry %q is a device, which an archive may not bring; leave it out",
			header.Name,
		)
	}
	if err = cmp.Or(err, u.admit(int64(len(e.Target)))); err != nil {
		return err
	}
	if s.entry != nil && s.entry.Kind == tree.Dir && e.Kind != tree.Dir {
		return sandbox.InvalidArchive.Errorf("entry %q is both a directory and a file", header.Name)
	}
	e.ModTime = header.ModTime.UnixNano()
	return t.placeUploaded(s, e)
}

func (w *Workspace) Export(from string, archive io.Writer, ready func() error) error {
	f, err := w.pinEntry(func(t *txn) (resolvedPath, error) { return t.existing(from, true) })
	if err != nil {
		return err
	}
	defer f.Close()
	if err := ready(); err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(archive, 64<<10)
	p := packer{c: f.pin, linked: f.linked, out: tar.NewWriter(buffered), block: make([]byte, tree.BlockSize)}
	if f.entry.Kind == tree.Dir {
		err = p.children("", f.entry)
	} else {
		err = p.entry(f.entry.Name, f.entry)
	}
	if err != nil {
		return err
	}
	return cmp.Or(p.out.Close(), buffered.Flush())
}

type packer struct {
	c      tree.Chunks
	linked tree.Entry
	out    *tar.Writer
	block  []byte
}

func (p packer) children(prefix string, dir tree.Entry) error {
	for e, err := range dir.Children(p.c, "") {
		if err == nil {
			e, err = visible(p.c, p.linked, e)
		}
		if err == nil && e != nil {
			err = p.entry(prefix+e.Name, *e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p packer) entry(name string, e tree.Entry) error {
	header := &tar.Header{
		Format: tar.FormatPAX, Typeflag: tar.TypeReg, Name: name, Linkname: e.Target,
		Mode: int64(e.Mode), Uid: int(e.UID), Gid: int(e.GID), ModTime: time.Unix(0, e.ModTime),
	}
	switch e.Kind {
	case tree.Dir:
		header.Typeflag = tar.TypeDir
		header.Name = name + "/"
	case tree.Symlink:
		header.Typeflag = tar.TypeSymlink
	default:
		header.Size = e.Size
	}
	if err := p.out.WriteHeader(header); err != nil {
		return err
	}
	if e.Kind == tree.Dir {
		return p.children(header.Name, e)
	}
	for offset := int64(0); offset < header.Size; offset += tree.BlockSize {
		n, err := e.ReadAt(p.c, p.block, offset)
		if err == nil {
			_, err = p.out.Write(p.block[:n])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

package oci

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"path"
	"slices"
	"strings"
)

const (
	maxEntries = 1_000_000
	// maxWork bounds the bytes of names, links and attributes that are held or followed.
	maxWork = 256 << 20
	// These limits are Linux's own.
	maxPath, maxName, maxLinks = 4095, 255, 40

	whiteout, opaque = ".wh.", ".wh..wh..opq"
	attributePrefix  = "SCHILY.xattr."
)

// A Tree is the file system that results from an image's layers. The content of its files stays in the layers.
type Tree struct {
	root          *inode
	entries, work int
}

// An inode is shared by a file's hard links.
type inode struct {
	kind       byte
	shared     bool
	mode       uint16
	uid, gid   uint32
	modified   int64 // Unix seconds
	target     string
	attributes map[string]string
	content    *io.SectionReader
	children   map[string]*inode
}

func newDir(mode uint16) *inode {
	return &inode{kind: tar.TypeDir, mode: mode, children: map[string]*inode{}}
}

// Flatten lays each layer over those before it.
func Flatten(ctx context.Context, layers []Layer) (*Tree, error) {
	t := &Tree{root: newDir(0o755)}
	for n, layer := range layers {
		// A whiteout hides only files of lower layers, wherever it appears in its own layer, so whiteouts are applied
		// first.
		for _, apply := range []func([]string, *tar.Header, *io.SectionReader) error{t.hide, t.add} {
			if err := t.read(ctx, io.NewSectionReader(layer, 0, layer.Size()), apply); err != nil {
				return nil, fmt.Errorf("layer %d: %w", n+1, err)
			}
		}
	}
	return t, nil
}

func (t *Tree) read(
	ctx context.Context,
	layer *io.SectionReader,
	apply func([]string, *tar.Header, *io.SectionReader) error,
) error {
	for in := tar.NewReader(layer); ctx.Err() == nil; {
		header, err := in.Next()
		if err == io.EOF {
			return nil
		}
		if err != nil {
			return fmt.Errorf("it is not a whole tar archive: %w", err)
		}
		if header.Typeflag == tar.TypeXGlobalHeader {
			continue
		}
		offset, _ := layer.Seek(0, io.SeekCurrent)
		names, err := split(header.Name)
		if err == nil {
			err = apply(names, header, io.NewSectionReader(layer, offset, header.Size))
		}
		if err != nil {
			return fmt.Errorf("entry %.200q %w", header.Name, err)
		}
	}
	return context.Cause(ctx)
}

func split(name string) ([]string, error) {
	clean := path.Clean(strings.TrimLeft(name, "/"))
	switch names := strings.Split(clean, "/"); {
	case names[0] == "..":
		return nil, errors.New("climbs out of the root")
	case len(clean) > maxPath || slices.ContainsFunc(names, func(name string) bool { return len(name) > maxName }):
		return nil, errors.New("has a name that is too long")
	case clean != ".":
		return names, nil
	}
	return nil, nil
}

func (t *Tree) spend(entries, work int) error {
	t.entries = t.entries + entries
	t.work = t.work + work
	if t.entries > maxEntries || t.work > maxWork {
		return fmt.Errorf("is past the limit of %d files, or of %d MiB of names and links", maxEntries, maxWork>>20)
	}
	return nil
}

// hide applies a whiteout. It follows no symbolic link, because the same layer may replace the link with a directory.
func (t *Tree) hide(names []string, _ *tar.Header, _ *io.SectionReader) error {
	for dir := t.root; dir != nil && len(names) > 0; dir, names = dir.children[names[0]], names[1:] {
		if hidden, is := strings.CutPrefix(names[0], whiteout); is && names[0] == opaque {
			clear(dir.children)
		} else if is {
			delete(dir.children, hidden)
		}
	}
	return nil
}

// walk resolves a path, and follows symbolic links as if the tree were the root file system. If a directory is missing,
// walk creates it when create is true, and returns nil otherwise.
func (t *Tree) walk(names []string, create bool) (*inode, error) {
	trail := []*inode{t.root}
	for links := 0; len(names) > 0; {
		dir := trail[len(trail)-1]
		name := names[0]
		next := dir.children[name]
		names = names[1:]
		switch {
		case dir.kind != tar.TypeDir:
			return nil, errors.New("lies below a file")
		case name == "" || name == ".":
		case name == "..":
			trail = trail[:max(len(trail)-1, 1)]
		case next == nil && !create:
			return nil, nil
		case next == nil && len(name) > maxName:
			return nil, errors.New("lies behind a link with a name that is too long")
		case next == nil:
			dir.children[strings.Clone(name)] = newDir(0o755)
			trail = append(trail, dir.children[name])
			if t.spend(1, len(name)) != nil {
				return nil, t.spend(0, 0)
			}
		case next.kind == tar.TypeSymlink:
			links++
			if links > maxLinks {
				return nil, errors.New("lies behind a loop of links")
			}
			if err := t.spend(0, len(next.target)+len(names)); err != nil {
				return nil, err
			}
			names = slices.Concat(strings.Split(next.target, "/"), names)
			if path.IsAbs(next.target) {
				trail = trail[:1]
			}
		default:
			trail = append(trail, next)
		}
	}
	return trail[len(trail)-1], nil
}

// parent returns the directory that holds the last of some names.
func (t *Tree) parent(names []string, create bool) (*inode, error) {
	return t.walk(append(slices.Clip(names[:len(names)-1]), "."), create)
}

func (t *Tree) add(names []string, header *tar.Header, content *io.SectionReader) error {
	if slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, whiteout) }) {
		return nil
	}
	n, err := t.inodeOf(header, content)
	if err != nil {
		return err
	}
	if len(names) == 0 {
		// The root directory keeps its default attributes.
		return nil
	}
	dir, err := t.parent(names, true)
	if err != nil {
		return err
	}
	name := strings.Clone(names[len(names)-1])
	if was := dir.children[name]; n == nil {
		delete(dir.children, name)
	} else {
		dir.children[name] = n
		if was != nil && was.kind == tar.TypeDir && n.kind == tar.TypeDir {
			n.children = was.children
		}
	}
	return t.spend(1, len(name))
}

// inodeOf converts a tar header. It returns nil for a device, or a hard link into /dev. A guest has its own devices,
// and overlayfs would read one kind of device as a deleted file.
func (t *Tree) inodeOf(h *tar.Header, content *io.SectionReader) (*inode, error) {
	n := &inode{
		kind:     h.Typeflag,
		mode:     uint16(h.Mode & 0o7777),
		uid:      uint32(h.Uid),
		gid:      uint32(h.Gid),
		modified: min(max(h.ModTime.Unix(), 0), math.MaxInt32),
	}
	if min(h.Uid, h.Gid) < 0 || max(h.Uid, h.Gid) >= math.MaxUint32 {
		return nil, errors.New("has an owner that Linux cannot")
	}
	for key, value := range h.PAXRecords {
		// Other attributes are dropped, because the host would obey some of them, such as those of overlayfs.
		if name, _ := strings.CutPrefix(key, attributePrefix); name == "security.capability" ||
			strings.HasPrefix(name, "user.") && name != key {
			if n.attributes == nil {
				n.attributes = map[string]string{}
			}
			n.attributes[attributePrefix+name] = strings.Clone(value)
			if t.spend(0, len(key)+len(value)+64) != nil {
				return nil, t.spend(0, 0)
			}
		} else if strings.HasPrefix(
			key,
			"GNU.sparse.",
		) {
			n.kind = tar.TypeGNUSparse
		}
	}
	switch n.kind {
	case tar.TypeReg:
		n.content = content
	case tar.TypeDir:
		n.children = map[string]*inode{}
	case tar.TypeSymlink:
		n.target = strings.Clone(h.Linkname)
		n.mode = 0o777
		if n.target == "" || len(n.target) > maxPath {
			return nil, errors.New("is a link that is empty or too long")
		}
		return n, t.spend(0, len(n.target))
	case tar.TypeLink:
		return t.linked(h.Linkname)
	case tar.TypeChar, tar.TypeBlock:
		return nil, nil
	case tar.TypeFifo:
	case tar.TypeGNUSparse:
		return nil, errors.New("is a sparse file, which a layer may not hold")
	default:
		return nil, fmt.Errorf("has the unknown type %q", n.kind)
	}
	return n, nil
}

func (t *Tree) linked(target string) (*inode, error) {
	names, err := split(target)
	if err != nil {
		return nil, fmt.Errorf("is a hard link to %.200q, which %w", target, err)
	}
	if len(names) > 0 && names[0] == "dev" {
		return nil, nil
	}
	if len(names) > 0 {
		if dir, _ := t.parent(names, false); dir != nil {
			if n := dir.children[names[len(names)-1]]; n != nil && n.kind != tar.TypeDir {
				n.shared = true
				return n, nil
			}
		}
	}
	return nil, fmt.Errorf("is a hard link to %.200q, which is not an earlier file", target)
}

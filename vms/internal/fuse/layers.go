package fuse

import (
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/volume"
)

// The mount shows the volume laid over the image. A file of the image is copied to the volume when it is first
// changed, and the volume marks what has been removed or moved, in the format of Linux's overlay file system.
//
// Linux's overlay file system cannot itself be used. Over FUSE, once one name of a file has been removed, it answers
// ESTALE for the others. It also asks for four extended attributes for each new file.

// isOverlayXattr reports whether an extended attribute is one of the overlay's markers, which programs can neither see
// nor set.
func isOverlayXattr(name string) bool { return strings.HasPrefix(name, "trusted.overlay.") }

// imageDir returns the directory of the image whose entries show through a directory of the volume, or "".
func imageDir(parent *node, name string, marks volume.Xattrs) string {
	if _, hides := marks.Get(volume.Opaque); hides {
		return ""
	}
	from, moved := marks.Get(volume.Redirect)
	if moved && path.IsAbs(from) {
		return path.Join(".", from)
	}
	if moved {
		name = from
	}
	if !parent.dir.inImage[name] {
		return ""
	}
	return path.Join(parent.image, name)
}

// fill reads the attributes of a node of the image, unless they are already loaded.
func (s *Server) fill(n *node) (err error) {
	if n.attr.Mode == 0 {
		n.attr, n.imageNames, err = s.image.stat(n.image)
		n.atime = n.attr.ModTime
		n.ctime = n.attr.ModTime
	}
	return err
}

// fillXattrs reads the extended attributes of a node of the image. They are loaded apart, because few programs ask for
// them.
func (s *Server) fillXattrs(n *node) {
	if !n.stored && !n.hasXattrs && (n.isDir() || n.isFile()) {
		n.attr.Xattrs = s.image.xattrs(n.image)
		n.hasXattrs = true
	}
}

// store copies a node of the image to the volume, with up to size bytes of a file.
func (s *Server) store(n *node, size int64) error {
	if n.stored || n.links == 0 && !n.isFile() {
		return nil
	}
	if n.links > 0 {
		if err := s.store(n.parent, 0); err != nil {
			return err
		}
	}
	s.fillXattrs(n)
	attr := n.attr
	if n.isFile() {
		attr.Size = min(attr.Size, size)
	}
	var err error
	if n.links == 0 || attr.Size > volume.MaxData {
		err = s.storeInSteps(n, attr)
	} else {
		err = s.storePart(n, volume.Op{Kind: volume.Create, File: n.file(), Attr: attr}, attr.Size)
	}
	if err != nil {
		return err
	}
	n.stored = true
	n.attr = attr
	if !n.isDir() {
		n.image = ""
	}
	return nil
}

// storeInSteps copies a large file in several ops. It names the copy last, so that no commit has a part of the file in
// place of the whole.
func (s *Server) storeInSteps(n *node, attr volume.Attr) error {
	file := volume.File{Inode: volume.NewInode()}
	op := volume.Op{Kind: volume.Create, File: file, Attr: attr}
	var err error
	for err == nil && (op.Kind == volume.Create || op.Offset < attr.Size) {
		op.Attr.Size = min(op.Offset+volume.MaxData, attr.Size)
		err = s.storePart(n, op, op.Attr.Size-op.Offset)
		op.Kind = volume.Update
		op.Offset = op.Attr.Size
	}
	if err == nil && n.links > 0 {
		err = s.queue.add(change{Op: volume.Op{Kind: volume.Name, File: file, To: n.path()}})
	} else if err == nil {
		s.number(n, file.Inode)
	}
	if err != nil {
		s.queue.forget(file.Inode)
	}
	return err
}

// storePart gives an op size bytes of a file of the image as its data, and queues it.
func (s *Server) storePart(n *node, op volume.Op, size int64) error {
	if n.isFile() {
		op.Data = make([]byte, size)
		if err := s.image.read(n.image, op.Data, op.Offset); err != nil {
			return err
		}
	}
	return s.queue.add(change{Op: op, growth: volume.EntryCost + size})
}

// storeWhole copies a node of the image to the volume, with all its content.
func (s *Server) storeWhole(n *node) error { return s.store(n, n.attr.Size) }

// prepareMove copies a node to the volume before it is moved. A directory must keep the entries that it has from the
// image, and must not gain those that the image has at its new path.
func (s *Server) prepareMove(n, to *node) error {
	if err := s.storeWhole(n); err != nil || !n.isDir() {
		return err
	}
	attr := n.attr
	switch {
	case n.image != "":
		attr.Xattrs = attr.Xattrs.With(volume.Redirect, path.Join("/", n.image))
	case to.image != "":
		attr.Xattrs = attr.Xattrs.With(volume.Opaque, "y")
	}
	if len(attr.Xattrs) > volume.MaxXattrs {
		return unix.EXDEV // programs such as mv then copy the directory
	}
	return s.update(n, attr, 0, nil)
}

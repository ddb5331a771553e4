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
// That file system cannot itself be used. Over FUSE, once one name of a file has been removed, it answers
// ESTALE for the others. It also asks for four extended attributes for each file that is made.

// isMark reports whether an extended attribute is one of those marks, which programs neither see nor set.
func isMark(name string) bool { return strings.HasPrefix(name, "trusted.overlay.") }

// imageDir returns the directory of the image that lies under a stored one, or "".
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

// fill reads the attributes of a node of the image, unless that has been done.
func (s *Server) fill(n *node) (err error) {
	if n.attr.Mode == 0 {
		n.attr, n.imageNames, err = s.image.stat(n.image)
		n.atime = n.attr.ModTime
		n.ctime = n.attr.ModTime
	}
	return err
}

// fillXattrs does the same for its extended attributes, which few programs ask for.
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

// storeInSteps gives the copy its name last, so that no commit has part of a file in place of the whole.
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

// storeWhole is store, with all of a file.
func (s *Server) storeWhole(n *node) error { return s.store(n, n.attr.Size) }

// readyToMove stores a node that is to move to a directory. If it is one itself, it must keep the content that it
// has from the image, and must not gain what the image has at its new place.
func (s *Server) readyToMove(n, to *node) error {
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
		return unix.EXDEV // for which a program copies the directory
	}
	return s.update(n, attr, 0, nil)
}

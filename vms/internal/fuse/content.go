package fuse

import (
	"math"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/volume"
)

// This file has the handlers that read and change a file's content and attributes.

// maxSize is past the largest disk. A size beyond it is refused before any sum can overflow.
const maxSize = 1 << 40

func (s *Server) getattr(r *request) error {
	put(r, attrOut{Valid: cacheForever, Attr: r.node.wire()})
	return nil
}

func (s *Server) readlink(r *request) error {
	r.answer = append(r.answer, r.node.attr.Target...)
	return nil
}

func (s *Server) read(r *request) error {
	in := take[transferIn](r)
	n := r.node
	if in.Offset >= n.attr.Size {
		return nil
	}
	if !n.stored {
		start := len(r.answer)
		size := int(min(int64(in.Size), n.attr.Size-in.Offset))
		r.answer = slices.Grow(r.answer, size)[:start+size]
		return s.image.read(n.image, r.answer[start:], in.Offset)
	}
	if err := s.queue.flush(); err != nil {
		return err
	}
	data, err := s.volume.Read(n.file(), in.Offset, int(in.Size))
	r.answer = append(r.answer, data...)
	return err
}

// update gives a node new attributes, and perhaps data at an offset.
func (s *Server) update(n *node, attr volume.Attr, offset int64, data []byte) error {
	if attr.Size > maxSize || attr.Size < 0 {
		return unix.EFBIG
	}
	if attr != n.attr || len(data) > 0 {
		if err := s.store(n, attr.Size); err != nil {
			return err
		}
	}
	if !n.gone() && n.id != rootID && (attr != n.attr || len(data) > 0) {
		c := change{Op: volume.Op{Kind: volume.Update, File: n.file(), Attr: attr, Offset: offset, Data: data}}
		c.growth = max(attr.Size-n.attr.Size, int64(len(data)))
		if attr.Size < n.attr.Size { // a truncation must come first, so no later write can be merged with it
			c.rewritten = min(attr.Size, volume.Block)
		} else {
			c.of = n
			c.extends = true
			c.rewritten = restOfBlocks(offset, int64(len(data)), attr.Size)
		}
		if err := s.queue.add(c); err != nil {
			return err
		}
	}
	n.attr = attr
	n.ctime = time.Now().UnixNano()
	if len(data) > 0 { // so that a file which was only written has the same ctime after a restart
		n.ctime = attr.ModTime
	}
	return nil
}

// restOfBlocks returns how many bytes of a file share a block with a write without being overwritten by it.
func restOfBlocks(offset, length, size int64) int64 {
	if length == 0 {
		return 0
	}
	start := offset - offset%volume.Block
	end := (offset + length + volume.Block - 1) / volume.Block * volume.Block
	return min(end, size) - start - length
}

// capabilities is the attribute that gives a program privileges, as the setuid bit does.
const capabilities = "security.capability"

// withoutPrivileges removes the privileges that a file loses when it is changed.
func withoutPrivileges(attr volume.Attr, setIDBits bool) volume.Attr {
	if attr.Type() == volume.TypeDir {
		return attr
	}
	attr.Xattrs = attr.Xattrs.Without(capabilities)
	if setIDBits {
		attr.Mode &^= unix.S_ISUID
		if attr.Mode&unix.S_IXGRP != 0 {
			attr.Mode &^= unix.S_ISGID
		}
	}
	return attr
}

func (s *Server) write(r *request) error {
	in := take[transferIn](r)
	n := r.node
	s.fillXattrs(n)
	attr := n.attr
	attr.Size = max(attr.Size, in.Offset+int64(len(r.body)))
	attr.ModTime = time.Now().UnixNano()
	if in.Flags&writeFromCache == 0 {
		attr = withoutPrivileges(attr, in.Flags&writeKillPriv != 0)
	}
	put(r, sizeMessage{Size: in.Size})
	return s.update(n, attr, in.Offset, r.body)
}

func (s *Server) setattr(r *request) error {
	in := take[setattrIn](r)
	n := r.node
	now := time.Now().UnixNano()
	sets := func(field uint32) bool { return in.Valid&field != 0 }
	s.fillXattrs(n)
	attr := n.attr
	atime := n.atime
	if sets(setUID | setGID | setSize | setKillPriv) {
		attr = withoutPrivileges(attr, sets(setKillPriv))
	}
	if sets(setMode) {
		attr.Mode = attr.Type() | in.Mode&0o7777
	}
	if sets(setUID) {
		attr.UID = in.UID
	}
	if sets(setGID) {
		attr.GID = in.GID
	}
	if sets(setSize) {
		attr.Size = in.Size
		attr.ModTime = now
	}
	if sets(setMtimeNow) {
		attr.ModTime = now
	} else if sets(setMtime) {
		attr.ModTime = nanoseconds(in.Mtime, in.MtimeNano)
	}
	if sets(setAtimeNow) {
		atime = now
	} else if sets(setAtime) {
		atime = nanoseconds(in.Atime, in.AtimeNano)
	}
	if err := s.update(n, attr, 0, nil); err != nil {
		return err
	}
	n.atime = atime
	return s.getattr(r)
}

// nanoseconds keeps a time within the years 1678 to 2262, which is what a volume can store.
func nanoseconds(seconds int64, fraction uint32) int64 {
	const limit = math.MaxInt64/int64(time.Second) - 1
	return min(max(seconds, -limit), limit)*int64(time.Second) + int64(fraction)
}

// fallocate can make a file larger. A volume counts a file's whole size, so that reserves the space.
func (s *Server) fallocate(r *request) error {
	s.fillXattrs(r.node)
	in := take[fallocateIn](r)
	attr := r.node.attr
	switch end := in.Offset + in.Length; {
	case in.Mode&^unix.FALLOC_FL_KEEP_SIZE != 0:
		return unix.EOPNOTSUPP
	case in.Mode != 0 || end <= attr.Size:
		return nil
	default:
		attr.Size = end
		attr.ModTime = time.Now().UnixNano()
		return s.update(r.node, attr, 0, nil)
	}
}

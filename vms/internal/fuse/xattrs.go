package fuse

import (
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/volume"
)

// isAccessList reports whether an extended attribute is an access control list, which nothing here would enforce.
func isAccessList(name string) bool { return strings.HasPrefix(name, "system.") }

// hides reports whether programs must not use an extended attribute.
func (s *Server) hides(name string) bool {
	return isAccessList(name) || s.image != nil && isOverlayXattr(name)
}

// answerSized gives a value, or only its size if the caller has asked for that.
func answerSized(r *request, room uint32, value string) error {
	switch {
	case room == 0:
		put(r, sizeMessage{Size: uint32(len(value))})
	case len(value) > int(room):
		return unix.ERANGE
	default:
		r.answer = append(r.answer, value...)
	}
	return nil
}

func (s *Server) getxattr(r *request) error {
	in := take[sizeMessage](r)
	name := r.name()
	s.fillXattrs(r.node)
	value, found := r.node.attr.Xattrs.Get(name)
	if !found || s.hides(name) {
		return unix.ENODATA
	}
	return answerSized(r, in.Size, value)
}

func (s *Server) listxattr(r *request) error {
	var names strings.Builder
	s.fillXattrs(r.node)
	for name := range r.node.attr.Xattrs.All() {
		if !s.hides(name) {
			names.WriteString(name + "\x00")
		}
	}
	return answerSized(r, take[sizeMessage](r).Size, names.String())
}

func (s *Server) setxattr(r *request) error {
	in := take[sizeMessage](r)
	s.fillXattrs(r.node)
	name := r.name()
	attr := r.node.attr
	_, found := attr.Xattrs.Get(name)
	attr.Xattrs = attr.Xattrs.With(name, string(r.body))
	switch {
	case s.hides(name):
		return unix.EOPNOTSUPP
	case found && in.Flags&unix.XATTR_CREATE != 0:
		return unix.EEXIST
	case !found && in.Flags&unix.XATTR_REPLACE != 0:
		return unix.ENODATA
	case len(attr.Xattrs) > volume.MaxXattrs:
		return unix.ENOSPC
	}
	return s.update(r.node, attr, 0, nil)
}

func (s *Server) removexattr(r *request) error {
	s.fillXattrs(r.node)
	name := r.name()
	attr := r.node.attr
	if _, found := attr.Xattrs.Get(name); !found || s.hides(name) {
		return unix.ENODATA
	}
	attr.Xattrs = attr.Xattrs.Without(name)
	return s.update(r.node, attr, 0, nil)
}

package fuse

import (
	"cmp"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/volume"
)

// This file makes, moves and removes names. The kernel has checked permissions and types. Each handler
// gives its op to the queue first, and changes the nodes only if that was not refused.

func (s *Server) mknod(r *request) error {
	in := take[mknodIn](r)
	attr := volume.Attr{Mode: in.Mode, Device: in.Device}
	if attr.IsWhiteout() && s.image != nil {
		return unix.EPERM
	}
	return s.create(r, r.name(), attr)
}

func (s *Server) mkdir(r *request) error {
	in := take[mkdirIn](r)
	return s.create(r, r.name(), volume.Attr{Mode: volume.TypeDir | in.Mode&0o7777})
}

func (s *Server) symlink(r *request) error {
	name := r.name()
	target := r.name()
	return s.create(r, name, volume.Attr{Mode: volume.TypeSymlink | 0o777, Target: target, Size: int64(len(target))})
}

// pathForNewName checks that a directory can gain a name, copies the directory to the volume, and returns the name's
// path.
func (s *Server) pathForNewName(dir *node, name string) (string, error) {
	taken, err := s.child(dir, name)
	if err != nil {
		return "", err
	}
	if taken != nil {
		return "", unix.EEXIST
	}
	return s.pathFor(dir, name)
}

func (s *Server) pathFor(dir *node, name string) (string, error) {
	path := dir.below(name)
	switch {
	case dir.gone():
		return "", unix.ENOENT
	case strings.Count(path, "/") >= volume.MaxDepth:
		return "", unix.ENAMETOOLONG
	}
	return path, s.storeWhole(dir)
}

func (s *Server) create(r *request, name string, attr volume.Attr) error {
	dir := r.node
	now := time.Now().UnixNano()
	path, err := s.pathForNewName(dir, name)
	if err != nil {
		return err
	}
	attr.UID = r.UID
	attr.GID = r.GID
	attr.ModTime = now
	if dir.attr.Mode&unix.S_ISGID != 0 {
		attr.GID = dir.attr.GID
		if attr.Type() == volume.TypeDir {
			attr.Mode |= unix.S_ISGID
		}
	}
	if attr.Type() == volume.TypeDir && dir.image != "" {
		attr.Xattrs = attr.Xattrs.With(volume.Opaque, "y")
	}
	n := &node{stored: true, attr: attr, atime: now, ctime: now, links: 1}
	op := volume.Op{Kind: volume.Create, File: volume.File{Path: path}, Attr: attr, Time: now}
	if err := s.queue.add(change{Op: op, of: n, growth: volume.EntryCost + attr.Size}); err != nil {
		return err
	}
	if n.isDir() {
		n.dir = newDirectory()
	}
	dir.attach(name, s.add(n, idFor(dir, name)))
	dir.touch(now)
	put(r, n.entry())
	return nil
}

func (s *Server) number(n *node, inode uint64) {
	n.inode = inode
	s.numbered[inode] = n
}

// crossesWorkspace reports whether one path is in the workspace and the other is not. Only the volume knows
// whether the workspace has room for what comes in.
func crossesWorkspace(from, to string) bool {
	_, wasInside := volume.InWorkspace(from)
	_, isInside := volume.InWorkspace(to)
	return wasInside != isInside
}

func (s *Server) link(r *request) error {
	n := s.nodes[take[uint64](r)]
	dir := r.node
	now := time.Now().UnixNano()
	if n == nil || n.links == 0 {
		return unix.ENOENT
	}
	name := r.name()
	to, err := s.pathForNewName(dir, name)
	if err == nil {
		err = s.storeWhole(n)
	}
	if err != nil {
		return err
	}
	file := n.file()
	file.Inode = cmp.Or(n.inode, volume.NewInode())
	op := volume.Op{Kind: volume.Link, File: file, To: to, Time: now}
	err = s.queue.add(change{Op: op, growth: volume.EntryCost, checked: crossesWorkspace(file.Path, to)})
	if err != nil {
		return err
	}
	s.number(n, file.Inode)
	n.links++
	n.ctime = now
	dir.attach(name, n)
	dir.touch(now)
	put(r, n.entry())
	return nil
}

// prepareUnlink checks that a node can lose a name. If that is a file's last name, it returns the inode number under
// which the volume must keep the file, because the kernel does not say whether the file is open.
func (s *Server) prepareUnlink(n *node) (keep uint64, _ error) {
	switch {
	case n.isDir():
		if err := s.load(n); err != nil {
			return 0, err
		}
		if len(n.dir.byName) > 0 {
			return 0, unix.ENOTEMPTY
		}
	case n.stored && n.isFile() && n.links == 1 && n.lookups > 0:
		return cmp.Or(n.inode, volume.NewInode()), nil
	}
	return 0, nil
}

// removeName removes a name from a loaded directory, once the op for that has been queued.
func (s *Server) removeName(dir *node, name string, keep uint64, now int64) {
	n := dir.detach(name)
	n.links--
	n.ctime = now
	if keep != 0 {
		s.number(n, keep)
	} else if n.links == 0 {
		delete(s.numbered, n.inode)
		n.inode = 0
	}
	s.dropIfUnused(n)
}

// existing is like child, but fails if the name is missing.
func (s *Server) existing(dir *node, name string) (*node, error) {
	n, err := s.child(dir, name)
	if n == nil && err == nil {
		err = unix.ENOENT
	}
	return n, err
}

func (s *Server) remove(r *request) error {
	dir := r.node
	name := r.name()
	now := time.Now().UnixNano()
	n, err := s.existing(dir, name)
	if err != nil {
		return err
	}
	keep, err := s.prepareUnlink(n)
	if err == nil {
		err = s.storeWhole(dir)
	}
	if err != nil {
		return err
	}
	path := dir.below(name)
	op := volume.Op{Kind: volume.Remove, File: volume.File{Path: path}, Time: now, Keep: keep}
	op.Hide = dir.dir.inImage[name]
	if err := s.queue.add(change{Op: op, growth: volume.EntryCost, checked: path == volume.Workspace}); err != nil {
		return err
	}
	s.removeName(dir, name, keep, now)
	dir.touch(now)
	// By default SQLite commits by removing its fsynced journal, and does not fsync the directory afterwards.
	if n.synced {
		return s.Sync()
	}
	return nil
}

func (s *Server) rename(r *request) error {
	var in rename2In
	if r.Opcode == opRename2 {
		in = take[rename2In](r)
	} else {
		in.NewDir = take[uint64](r)
	}
	fromDir := r.node
	toDir := s.nodes[in.NewDir]
	now := time.Now().UnixNano()
	if toDir == nil {
		return unix.ESTALE
	}
	fromName := r.name()
	toName := r.name()
	moved, err := s.existing(fromDir, fromName)
	if err != nil {
		return err
	}
	displaced, err := s.child(toDir, toName)
	if err != nil || displaced == moved {
		return err
	}
	c := change{Op: volume.Op{Kind: volume.Rename, File: volume.File{Path: fromDir.below(fromName)}, Time: now}}
	if c.To, err = s.pathFor(toDir, toName); err != nil {
		return err
	}
	switch {
	case in.Flags&unix.RENAME_EXCHANGE != 0 && displaced == nil:
		return unix.ENOENT
	case in.Flags&unix.RENAME_EXCHANGE != 0:
		c.Kind = volume.Exchange
	case in.Flags&unix.RENAME_NOREPLACE != 0 && displaced != nil:
		return unix.EEXIST
	case in.Flags&unix.RENAME_WHITEOUT != 0:
		return unix.EINVAL
	}
	c.Hide = c.Kind == volume.Rename && fromDir.dir.inImage[fromName]
	c.growth = volume.EntryCost
	if displaced != nil && c.Kind != volume.Exchange {
		if c.Keep, err = s.prepareUnlink(displaced); err != nil {
			return err
		}
	}
	err = s.prepareMove(moved, toDir)
	if err == nil && c.Kind == volume.Exchange {
		err = s.prepareMove(displaced, fromDir)
	}
	if err != nil {
		return err
	}
	c.checked = moved.isDir() || displaced != nil && displaced.isDir() || crossesWorkspace(c.File.Path, c.To)
	if err := s.queue.add(c); err != nil {
		return err
	}

	fromDir.detach(fromName)
	if c.Kind == volume.Exchange {
		fromDir.attach(fromName, toDir.detach(toName))
	} else if displaced != nil {
		s.removeName(toDir, toName, c.Keep, now)
	}
	toDir.attach(toName, moved)
	moved.ctime = now
	fromDir.touch(now)
	toDir.touch(now)
	return nil
}

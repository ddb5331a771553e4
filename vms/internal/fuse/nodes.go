package fuse

import (
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/sandbar-edge/sandbar/internal/volume"
)

// cacheForever is how many seconds the kernel may cache a name or attributes.
const cacheForever = 1 << 32

// idBits keeps an inode number exact in a program, such as Node.js, that holds it as a float.
const idBits = 52

// A node is a file, a directory or anything else that has a name or is open.
type node struct {
	// id is the kernel's handle for the node, and the inode number that programs see.
	id   uint64
	attr volume.Attr
	// atime and ctime are not stored. Once the node is forgotten, they equal the modification time again.
	atime, ctime int64
	// place is one of the node's names in a loaded directory, and others holds up to maxOthers more.
	place
	others []place
	// inode is the node's number in the volume, if it has one. links is 0 once the node has no name.
	inode uint64
	links uint32
	// lookups counts the kernel's references, and listed counts the node's names in loaded directories.
	lookups uint64
	listed  int
	// stored says that the volume has the node. image is the node's path in the image if the node is not stored, or if
	// it is a directory through which the image shows. Until such a node is filled, its attr is empty.
	stored    bool
	image     string
	hasXattrs bool
	// imageNames counts the file's hard links in the image. Each link is a node of its own, because a write changes
	// only one.
	imageNames uint32
	// synced says that a program has called fsync on it.
	synced bool
	// dir is set once a directory has been read.
	dir *directory
}

// A place is a name in a directory. Its parent is nil if there is none.
type place struct {
	parent *node
	name   string
}

// maxOthers are enough to tell watchers of a change to a file, whichever of its names are removed.
const maxOthers = 8

// path returns the node's path. It is empty for the root, and for a node that has lost its place.
func (n *node) path() string {
	var names []string
	for ; n.id != rootID; n = n.parent {
		if n.parent == nil {
			return ""
		}
		names = append(names, n.name)
	}
	slices.Reverse(names)
	return strings.Join(names, "/")
}

// below returns the path of a name in a directory.
func (n *node) below(name string) string {
	if n.id == rootID {
		return name
	}
	return n.path() + "/" + name
}

// file identifies the node to the volume. It prefers a path in the workspace, because watchers are told that path.
func (n *node) file() volume.File {
	file := volume.File{Path: n.path(), Inode: n.inode}
	for _, other := range n.others {
		if _, inside := volume.InWorkspace(file.Path); !inside {
			file.Path = other.parent.below(other.name)
		}
	}
	return file
}

func (n *node) isDir() bool { return n.attr.Type() == volume.TypeDir }

func (n *node) isFile() bool { return n.attr.Type() == volume.TypeFile }

// gone reports whether the volume no longer has the node.
func (n *node) gone() bool { return n.links == 0 && n.inode == 0 }

func (n *node) touch(now int64) {
	n.attr.ModTime = now
	n.ctime = now
}

func (n *node) wire() attr {
	atime := time.Unix(0, n.atime)
	mtime := time.Unix(0, n.attr.ModTime)
	ctime := time.Unix(0, n.ctime)
	size := uint64(n.attr.Size)
	if n.isDir() {
		size = 4096
	}
	links := n.links
	if !n.stored && !n.isDir() && links > 0 {
		links = max(links, n.imageNames)
	}
	return attr{
		Inode: n.id, Size: size, Blocks: (size + 4095) / 4096 * 8,
		Atime: atime.Unix(), Mtime: mtime.Unix(), Ctime: ctime.Unix(),
		AtimeNano: uint32(atime.Nanosecond()), MtimeNano: uint32(mtime.Nanosecond()),
		CtimeNano: uint32(ctime.Nanosecond()),
		Mode:      n.attr.Mode, Links: links, UID: n.attr.UID, GID: n.attr.GID, Device: n.attr.Device,
		Block: 64 << 10, // programs size their buffers by this, and so make fewer requests
	}
}

// entry gives the kernel a reference to the node.
func (n *node) entry() entryOut {
	n.lookups++
	return entryOut{NodeID: n.id, EntryValid: cacheForever, AttrValid: cacheForever, Attr: n.wire()}
}

// add gives a node the ID that is wanted, or another if that is taken.
func (s *Server) add(n *node, wanted uint64) *node {
	for n.id = wanted % (1 << idBits); n.id == 0 || s.nodes[n.id] != nil; {
		n.id = rand.N[uint64](1 << idBits)
	}
	s.nodes[n.id] = n
	return n
}

// nodeFor returns the node for an entry of the volume.
func (s *Server) nodeFor(parent *node, e volume.Entry) *node {
	if known := s.numbered[e.Inode]; known != nil {
		return known
	}
	n := &node{stored: true, attr: e.Attr, inode: e.Inode, links: max(e.Links, 1)}
	n.atime = e.Attr.ModTime
	n.ctime = e.Attr.ModTime
	if n.inode != 0 {
		s.numbered[n.inode] = n
		return s.add(n, n.inode)
	}
	if n.isDir() && s.image != nil {
		n.image = imageDir(parent, e.Name, e.Attr.Xattrs)
	}
	return s.add(n, idFor(parent, e.Name))
}

// idFor derives a node's ID from its parent and its name. A program that remembers inode numbers, such as git, then
// finds the same numbers after a restart, unless the file was moved or linked.
func idFor(parent *node, name string) uint64 {
	place := fnv.New64a()
	place.Write(bytesOf(&parent.id))
	place.Write([]byte(name))
	return place.Sum64()
}

// forget takes some of the kernel's references away.
func (s *Server) forget(id, lookups uint64) {
	n := s.nodes[id]
	if n == nil || id == rootID {
		return
	}
	n.lookups -= min(lookups, n.lookups)
	if n.lookups > 0 {
		return
	}
	if n.links == 0 && n.inode != 0 {
		s.queue.forget(n.inode)
	}
	s.unload(n)
	s.dropIfUnused(n)
}

// unload drops the listing of a directory that the kernel has forgotten, which keeps the server's memory
// in step with the kernel's cache.
func (s *Server) unload(n *node) {
	if n.dir == nil {
		return
	}
	for _, slot := range n.dir.byName {
		if child := slot.node; child.dir != nil || child.lookups > 0 && child.inode == 0 {
			return
		}
	}
	for name := range n.dir.byName {
		s.dropIfUnused(n.detach(name))
	}
	n.dir = nil
}

func (s *Server) dropIfUnused(n *node) {
	if n.lookups == 0 && n.listed == 0 {
		delete(s.nodes, n.id)
		delete(s.numbered, n.inode)
	}
}

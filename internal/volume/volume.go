// Package volume is the protocol by which a guest uses its sandbox's files.
//
// A guest has no disk. Its root is a read-only image with a volume laid over it, which the node
// serves from the sandbox's tree. The guest reads what it needs, and sends each change as an Op, in
// the order in which it made them. The tree therefore always has a state that the guest's file
// system had, and any moment is a safe one for a commit.
//
// A guest does not wait for most ops. It may run ahead of the node by the Credit that it was last
// given. An op that needs more credit, or that only the node can judge, is sent alone and checked.
//
// The guest's agent imports this package, so it must not import net.
package volume

import (
	"crypto/rand"
	"encoding/binary"
	"strings"
)

// Paths are the guest's absolute paths without the leading slash, so the root is "".
const (
	// Workspace is the guest's /workspace.
	Workspace = "workspace"
	// IncomingPrefix starts the name of an entry that the node has put at the top, for the guest's
	// agent to move into place. No other entry ever appears without the guest's having made it.
	IncomingPrefix = ".sandbar-incoming-"
)

// A directory of the volume also shows the image's entries at the same path, unless it has one of these extended
// attributes.
const (
	// Opaque hides the image's entries.
	Opaque = "trusted.overlay.opaque"
	// Redirect names the directory of the image to show instead, because this directory was moved from there.
	Redirect = "trusted.overlay.redirect"
)

const (
	// MaxData bounds the data of one op or one read.
	MaxData = 256 << 10
	// Block is the unit in which a volume stores a file. A write takes credit for all of each block that it touches.
	Block = 256 << 10
	// MaxDepth leaves the workspace's own limit of 256 directories below Workspace.
	MaxDepth = 257
	// MaxName and MaxTarget are Linux's limits.
	MaxName   = 255
	MaxTarget = 4096
	// MaxXattrs bounds a file's extended attributes, as one block does in ext4.
	MaxXattrs = 4096
	// EntryCost is the credit that a new name takes.
	EntryCost = 1024
	// MaxCredit bounds the memory that a guest's unsent ops hold.
	MaxCredit = 8 << 20
)

// The types in Attr.Mode, as Linux numbers them.
const (
	TypeMask    = 0o170000
	TypeDir     = 0o040000
	TypeFile    = 0o100000
	TypeSymlink = 0o120000
	TypeChar    = 0o020000
	TypeBlock   = 0o060000
	TypePipe    = 0o010000
	TypeSocket  = 0o140000
)

// Attr is a file's metadata: everything but its content and its names.
type Attr struct {
	Mode    uint32 `cbor:"1,keyasint,omitempty"` // the type and the permissions
	UID     uint32 `cbor:"2,keyasint,omitempty"`
	GID     uint32 `cbor:"3,keyasint,omitempty"`
	Size    int64  `cbor:"4,keyasint,omitempty"`
	ModTime int64  `cbor:"5,keyasint,omitempty"` // Unix nanoseconds
	Device  uint32 `cbor:"6,keyasint,omitempty"`
	Target  string `cbor:"7,keyasint,omitempty"`
	Xattrs  Xattrs `cbor:"8,keyasint,omitempty"`
}

// Type returns one of the Type constants.
func (a Attr) Type() uint32 { return a.Mode & TypeMask }

// IsWhiteout reports whether the entry is a marker that hides a name of the image. An op that creates the name replaces
// the marker.
func (a Attr) IsWhiteout() bool { return a.Type() == TypeChar && a.Device == 0 }

// An Entry is one name in a directory.
type Entry struct {
	Name string `cbor:"1,keyasint,omitempty"`
	Attr Attr   `cbor:"2,keyasint"`
	// Inode and Links are set for a file that has, or has had, several names.
	Inode uint64 `cbor:"3,keyasint,omitempty"`
	Links uint32 `cbor:"4,keyasint,omitempty"`
}

// A File names a file by its inode number if it has one, and otherwise by its path. A file gets a
// number when it gains a second name, or loses its last one while it may still be open.
type File struct {
	Path  string `cbor:"1,keyasint,omitempty"`
	Inode uint64 `cbor:"2,keyasint,omitempty"`
}

// NewInode returns a random inode number. It is never 0, which stands for a file that has no number.
//
// The number must come from the kernel. A microVM's file server is restored from a snapshot at each boot, so a
// generator in its memory would repeat the numbers of earlier boots, and two files would become one.
func NewInode() uint64 {
	var random [8]byte
	rand.Read(random[:])
	return binary.BigEndian.Uint64(random[:]) | 1
}

// A Kind is a kind of Op.
type Kind byte

const (
	// Create makes File.Path, with Attr and Data. Given File.Inode, it makes a file that has no name.
	Create Kind = iota + 1
	// Update writes Data at Offset, and then gives File all of Attr, including its size.
	Update
	// Link gives the file at File.Path the further name To. A file that has no inode number yet gets File.Inode.
	Link
	// Remove removes the name File.Path.
	Remove
	// Rename moves File.Path to To, in place of what is there.
	Rename
	// Name gives File.Inode, which has no name, the name To. The file then has no number.
	Name
	// Exchange swaps File.Path and To.
	Exchange
	// Forget drops File.Inode, which has no name and is no longer open.
	Forget
	// Sync says that a program has called fsync.
	Sync
)

// An Op is one change. It uses the fields that its Kind names.
type Op struct {
	Kind   Kind   `cbor:"1,keyasint,omitempty"`
	File   File   `cbor:"2,keyasint"`
	To     string `cbor:"3,keyasint,omitempty"`
	Attr   Attr   `cbor:"4,keyasint"`
	Offset int64  `cbor:"5,keyasint,omitempty"`
	Data   []byte `cbor:"6,keyasint,omitempty"`
	// Time is the new modification time of each directory that gains or loses a name.
	Time int64 `cbor:"7,keyasint,omitempty"`
	// Keep, if set, is the inode number under which a file that loses its last name is kept until Forget.
	Keep uint64 `cbor:"8,keyasint,omitempty"`
	// Hide leaves a whiteout at the File.Path of a Remove or a Rename.
	Hide bool `cbor:"9,keyasint,omitempty"`
}

// Space is what a volume has room for.
type Space struct {
	// Credit is how much the guest may write, or grow its files, without waiting for the node.
	Credit int64
	// The rest is for statfs.
	Bytes, FreeBytes     int64
	Entries, FreeEntries int64
}

// A Volume is a sandbox's files as its guest sees them. An implementation must treat its caller as hostile.
type Volume interface {
	// List returns some of a directory's entries whose names sort after after, and whether it has more.
	List(dir, after string) (entries []Entry, more bool, _ error)
	// Read returns up to size bytes. It returns fewer only at the end of the file.
	Read(file File, offset int64, size int) ([]byte, error)
	// Apply carries out all the ops, or none. It may refuse checked ops, with an error that wraps a Refusal. After any
	// other error the guest cannot continue.
	Apply(ops []Op, checked bool) (Space, error)
}

// A Refusal is why a checked op was not carried out.
type Refusal byte

const (
	// DiskFull means that the sandbox's own disk is full, and NodeFull that its node's disk is.
	DiskFull Refusal = iota + 1
	NodeFull
	// OverQuota is the namespace's limit for a workspace.
	OverQuota
	TooDeep
	// InImage refuses to move a directory into the workspace while part of its content is in the image.
	InImage
	// Fixed refuses to move or remove the workspace itself.
	Fixed
)

// IsOfSpace reports whether the op needed more room than there was.
func (r Refusal) IsOfSpace() bool { return r == DiskFull || r == NodeFull || r == OverQuota }

func (r Refusal) Error() string {
	switch r {
	case DiskFull:
		return "the sandbox's disk is full; delete files, or give it a larger size"
	case NodeFull:
		return "the node's disk is full, or the namespace has its share of it; " +
			"delete files or sandboxes, or give the node more space"
	case OverQuota:
		return "the workspace is at its quota; " +
			"delete files, or raise the namespace's workspaceMb, workspaceFiles or maxStoredMb"
	case TooDeep:
		return "the result would be more than 256 directories deep"
	case InImage:
		return "the directory has content from the image, so it must be copied"
	}
	return "the workspace itself cannot be moved or removed"
}

// InWorkspace reports whether a path is in the workspace, and returns the path relative to the workspace.
func InWorkspace(path string) (rest string, inside bool) {
	if path == Workspace {
		return "", true
	}
	return strings.CutPrefix(path, Workspace+"/")
}

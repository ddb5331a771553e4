package fuse

import "unsafe"

// This file has the part of Linux's FUSE protocol that the server uses, as <linux/fuse.h> defines it.
// The go-fuse library is of no use here, because it imports net, and the guest's agent must not.

const protocolMajor, protocolMinor = 7, 33

// rootID is the kernel's number for the top directory.
const rootID = 1

const (
	opLookup      = 1
	opForget      = 2
	opGetattr     = 3
	opSetattr     = 4
	opReadlink    = 5
	opSymlink     = 6
	opMknod       = 8
	opMkdir       = 9
	opUnlink      = 10
	opRmdir       = 11
	opRename      = 12
	opLink        = 13
	opRead        = 15
	opWrite       = 16
	opStatfs      = 17
	opFsync       = 20
	opSetxattr    = 21
	opGetxattr    = 22
	opListxattr   = 23
	opRemovexattr = 24
	opInit        = 26
	opFsyncdir    = 30
	opInterrupt   = 36
	opBatchForget = 42
	opFallocate   = 43
	opReaddirplus = 44
	opRename2     = 45
)

// The features that the server asks for.
const (
	initAsyncRead     = 1 << 0
	initBigWrites     = 1 << 5
	initReaddirplus   = 1 << 13
	initMaxPages      = 1 << 22
	initCacheSymlinks = 1 << 23
	// With initKillPriv the server clears setuid bits and capabilities, so the kernel need not ask for
	// those before each write.
	initKillPriv = 1 << 28
)

// The fields that a setattrIn sets.
const (
	setMode     = 1 << 0
	setUID      = 1 << 1
	setGID      = 1 << 2
	setSize     = 1 << 3
	setAtime    = 1 << 4
	setMtime    = 1 << 5
	setAtimeNow = 1 << 7
	setMtimeNow = 1 << 8
	setKillPriv = 1 << 11
)

// The flags of a write.
const (
	writeFromCache = 1 << 0
	writeKillPriv  = 1 << 2
)

type inHeader struct {
	Length, Opcode   uint32
	Unique, NodeID   uint64
	UID, GID, PID, _ uint32
}

type outHeader struct {
	Length uint32
	Error  int32
	Unique uint64
}

type initIn struct{ Major, Minor, MaxReadahead, Flags uint32 }

type initOut struct {
	Major, Minor, MaxReadahead, Flags  uint32
	MaxBackground, CongestionThreshold uint16
	MaxWrite, TimeGranularity          uint32
	MaxPages, _                        uint16
	_                                  [8]uint32
}

type attr struct {
	Inode, Size, Blocks                     uint64
	Atime, Mtime, Ctime                     int64
	AtimeNano, MtimeNano, CtimeNano         uint32
	Mode, Links, UID, GID, Device, Block, _ uint32
}

type entryOut struct {
	NodeID, Generation    uint64
	EntryValid, AttrValid uint64 // in seconds
	_                     [2]uint32
	Attr                  attr
}

type attrOut struct {
	Valid uint64
	_     [2]uint32
	Attr  attr
}

type setattrIn struct {
	Valid, _                        uint32
	Handle                          uint64
	Size                            int64
	LockOwner                       uint64
	Atime, Mtime, Ctime             int64
	AtimeNano, MtimeNano, CtimeNano uint32
	Mode, _, UID, GID, _            uint32
}

type mknodIn struct{ Mode, Device, _, _ uint32 }
type mkdirIn struct{ Mode, _ uint32 }

type rename2In struct {
	NewDir   uint64
	Flags, _ uint32
}

// A transferIn starts a read, a write or a listing.
type transferIn struct {
	Handle      uint64
	Offset      int64
	Size, Flags uint32
	_           [2]uint64
}

// A sizeMessage is the answer to a write, and the request or answer about the size of an extended attribute.
type sizeMessage struct{ Size, Flags uint32 }

type fallocateIn struct {
	Handle         uint64
	Offset, Length int64
	Mode, _        uint32
}

type forgetOne struct{ NodeID, Lookups uint64 }

// A dirent is followed by its name, padded to eight bytes.
type dirent struct {
	Inode, Cookie    uint64
	NameLength, Type uint32
}

type statfsOut struct {
	Blocks, Free, Available, Files, FreeFiles uint64
	BlockSize, MaxName, FragmentSize, _       uint32
	_                                         [6]uint32
}

func bytesOf[T any](value *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value))
}

// take returns the structure at the start of a request's body, and moves past it.
func take[T any](r *request) (value T) {
	r.body = r.body[copy(bytesOf(&value), r.body):]
	return value
}

// put adds a structure to a request's answer.
func put[T any](r *request, value T) { r.answer = append(r.answer, bytesOf(&value)...) }

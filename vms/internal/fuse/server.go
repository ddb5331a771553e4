// Package fuse is the FUSE server for a guest's root, which is a volume laid over a read-only image.
//
// Server.Serve reads each request from the kernel and calls its handler. The handlers keep a tree of nodes in memory
// (nodes.go, directory.go), copy a file from the image when it first changes (layers.go), and put each change in a
// queue for the volume (queue.go). In this package, a node is a file or a directory, and not a Sandbar server.
//
// A microVM runs the server as its first process. Under gVisor the Sandbar server runs it, for the host's kernel.
//
// The server is the only writer of its volume. It therefore lets the kernel cache everything for ever,
// and answers most requests from the directories that it has read. It does not wait for the volume to
// take a change: each goes into a queue, which merges the several steps that make one file. Only a
// read, an fsync, and a change that the volume may refuse wait for the queue to empty.
package fuse

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/volume"
)

// A Server serves one mount. Only Flush and Sync may be called while Serve runs.
type Server struct {
	device int
	volume volume.Volume
	queue  *queue
	// image is nil if the volume is shown as it is.
	image   *image
	inGuest bool
	// nodes maps an ID to each file that the kernel knows or that is in a loaded directory. numbered maps an inode
	// number to each of those files that has one.
	nodes, numbered map[uint64]*node
}

// Config is what a Server serves.
type Config struct {
	Volume volume.Volume
	// Image is the image's root directory, which the server takes over. Without it the mount shows the volume alone,
	// including the markers that would hide parts of an image.
	Image *os.File
	// InGuest says that the mount is a guest kernel's, and not the host's. Only then do its devices, setuid
	// bits and extended attributes work.
	InGuest bool
}

// New returns a server, and a mount that is not attached anywhere yet. The caller moves the mount into
// place with move_mount, and closes it. The process that calls Serve must never use the files itself:
// if it were killed meanwhile, it would wait for its own answer for ever.
func New(cfg Config) (_ *Server, mount *os.File, _ error) {
	device, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("open /dev/fuse: %w", err)
	}
	if mount, err = makeMount(device, cfg.InGuest); err != nil {
		unix.Close(device)
		return nil, nil, fmt.Errorf("mount a FUSE file system: %w", err)
	}
	root := &node{id: rootID, lookups: 1, links: 1, stored: true, attr: volume.Attr{Mode: volume.TypeDir | 0o755}}
	root.touch(time.Now().UnixNano())
	s := &Server{device: device, volume: cfg.Volume, queue: newQueue(cfg.Volume), inGuest: cfg.InGuest}
	s.nodes = map[uint64]*node{rootID: root}
	s.numbered = map[uint64]*node{}
	if cfg.Image != nil {
		s.image = &image{top: cfg.Image, uncached: cfg.InGuest}
		root.image = "."
	}
	return s, mount, nil
}

func makeMount(device int, trusted bool) (*os.File, error) {
	config, err := unix.Fsopen("fuse", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, err
	}
	defer unix.Close(config)
	err = errors.Join(
		unix.FsconfigSetString(config, "source", "sandbar"),
		unix.FsconfigSetString(config, "fd", fmt.Sprint(device)),
		unix.FsconfigSetString(config, "rootmode", "40000"),
		unix.FsconfigSetString(config, "user_id", "0"),
		unix.FsconfigSetString(config, "group_id", "0"),
		unix.FsconfigSetString(config, "max_read", fmt.Sprint(volume.MaxData)),
		unix.FsconfigSetFlag(config, "allow_other"),
		unix.FsconfigSetFlag(config, "default_permissions"),
		unix.FsconfigCreate(config),
	)
	if err != nil {
		return nil, err
	}
	attributes := unix.MOUNT_ATTR_NOATIME
	if !trusted {
		attributes |= unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_NOSUID
	}
	mount, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, attributes)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(mount), "volume"), nil
}

// Flush returns once the volume has every change so far. The next change then asks for credit anew.
func (s *Server) Flush() error { return s.queue.flushAndDropCredit() }

// A request is one of the kernel's, with the answer that is being built for it.
type request struct {
	inHeader
	node         *node
	body, answer []byte
}

// name returns the next of the strings in a request's body.
func (r *request) name() string {
	name, rest, _ := bytes.Cut(r.body, []byte{0})
	r.body = rest
	return string(name)
}

// Serve answers the kernel until the file system is unmounted, and then flushes.
func (s *Server) Serve() error {
	defer unix.Close(s.device)
	if s.image != nil {
		defer s.image.top.Close()
		defer s.image.closeLast()
	}
	in := make([]byte, volume.MaxData+4096)
	r := &request{answer: make([]byte, 0, 4096)}
	for {
		n, err := s.receive(in)
		if err == unix.ENODEV {
			return s.queue.flush()
		}
		if err != nil {
			return fmt.Errorf("read from /dev/fuse: %w", err)
		}
		r.body = in[:n]
		r.answer = r.answer[:0]
		r.inHeader = take[inHeader](r)
		switch r.Opcode {
		case opForget:
			s.forget(r.NodeID, take[uint64](r))
		case opBatchForget:
			for range take[sizeMessage](r).Size {
				one := take[forgetOne](r)
				s.forget(one.NodeID, one.Lookups)
			}
		case opInterrupt: // requests are answered one at a time, so the interrupted request is already done
		default:
			put(r, outHeader{})
			s.answer(r, s.handle(r))
		}
	}
}

// spinFor is how long the server looks for the next request before it sleeps. A program that is making
// files asks again within that, and to wake a sleeping processor takes longer than to answer.
const spinFor = 100 * time.Microsecond

func (s *Server) receive(in []byte) (int, error) {
	for began := time.Now(); ; {
		n, err := unix.Read(s.device, in)
		switch {
		case err != unix.EAGAIN && err != unix.EINTR && err != unix.ENOENT: // ENOENT is for an interrupted request
			return n, err
		case time.Since(began) < spinFor:
			unix.Syscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
		default:
			unix.Poll([]unix.PollFd{{Fd: int32(s.device), Events: unix.POLLIN}}, -1)
		}
	}
}

func (s *Server) answer(r *request, failure error) {
	header := outHeader{Unique: r.Unique}
	if failure != nil {
		header.Error = -int32(errnoOf(failure))
		r.answer = r.answer[:unsafe.Sizeof(header)]
	}
	header.Length = uint32(len(r.answer))
	copy(r.answer, bytesOf(&header))
	unix.Write(s.device, r.answer) // which fails only if nobody waits any more
}

var refusals = map[volume.Refusal]unix.Errno{
	volume.DiskFull: unix.ENOSPC, volume.NodeFull: unix.ENOSPC, volume.OverQuota: unix.EDQUOT,
	volume.TooDeep: unix.ENAMETOOLONG, volume.InImage: unix.EXDEV, volume.Fixed: unix.EBUSY,
}

func errnoOf(err error) unix.Errno {
	if errno, is := err.(unix.Errno); is {
		return errno
	}
	if refusal, is := errors.AsType[volume.Refusal](err); is {
		return refusals[refusal]
	}
	return unix.EIO
}

// handlers maps an opcode to its handler. There is none for open, create, flush or release. Once the kernel learns that
// those are missing, it opens and closes files without asking.
var handlers = [...]func(*Server, *request) error{
	opLookup:      (*Server).lookup,
	opGetattr:     (*Server).getattr,
	opSetattr:     (*Server).setattr,
	opReadlink:    (*Server).readlink,
	opSymlink:     (*Server).symlink,
	opMknod:       (*Server).mknod,
	opMkdir:       (*Server).mkdir,
	opUnlink:      (*Server).remove,
	opRmdir:       (*Server).remove,
	opRename:      (*Server).rename,
	opRename2:     (*Server).rename,
	opLink:        (*Server).link,
	opRead:        (*Server).read,
	opWrite:       (*Server).write,
	opFallocate:   (*Server).fallocate,
	opStatfs:      (*Server).statfs,
	opFsync:       (*Server).fsync,
	opFsyncdir:    (*Server).fsync,
	opSetxattr:    (*Server).setxattr,
	opGetxattr:    (*Server).getxattr,
	opListxattr:   (*Server).listxattr,
	opRemovexattr: (*Server).removexattr,
	opReaddirplus: (*Server).readdir,
}

func (s *Server) handle(r *request) error {
	if r.Opcode == opInit {
		offered := take[initIn](r)
		const wanted = initAsyncRead | initBigWrites | initReaddirplus | initMaxPages | initCacheSymlinks | initKillPriv
		put(r, initOut{
			Major: protocolMajor, Minor: protocolMinor,
			Flags: offered.Flags & wanted, MaxReadahead: offered.MaxReadahead,
			MaxWrite: volume.MaxData, MaxPages: uint16(volume.MaxData / os.Getpagesize()), TimeGranularity: 1,
		})
		return nil
	}
	if int(r.Opcode) >= len(handlers) || handlers[r.Opcode] == nil {
		return unix.ENOSYS
	}
	if r.Opcode >= opSetxattr && r.Opcode <= opRemovexattr && !s.inGuest && s.image != nil {
		return unix.ENOSYS // gVisor does not use extended attributes, and the kernel then stops asking
	}
	r.node = s.nodes[r.NodeID]
	if r.node == nil {
		return unix.ESTALE
	}
	return handlers[r.Opcode](s, r)
}

func (s *Server) statfs(r *request) error {
	const block = 4096
	space, err := s.queue.space()
	free := uint64(space.FreeBytes / block)
	put(r, statfsOut{
		Blocks: uint64(space.Bytes / block), Free: free, Available: free,
		Files: uint64(space.Entries), FreeFiles: uint64(space.FreeEntries),
		BlockSize: block, FragmentSize: block, MaxName: volume.MaxName,
	})
	return err
}

// fsync waits until the volume has every earlier change, but not for a commit. Package vms holds back the guest's later
// output until that commit has happened.
func (s *Server) fsync(r *request) error {
	r.node.synced = true
	return s.Sync()
}

// Sync is an fsync of everything.
func (s *Server) Sync() error { return s.queue.sync() }

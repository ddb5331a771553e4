package agent

import (
	"fmt"
	"os"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/vms/internal/fuse"
	"github.com/sandbar-edge/sandbar/vms/internal/layout"
)

// The volume is told of each write and each fsync. This file covers what it would otherwise miss: calls of sync, and
// writes through a mapping that is still open.

// watchSyncs makes sync and syncfs count as an fsync of the volume, in every process that the calling thread starts.
// Linux does not pass those calls on to a FUSE server.
func watchSyncs(server *fuse.Server) error {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // the call's number
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_SYNC, Jt: 1},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_SYNCFS, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_USER_NOTIF},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	listener, err := addFilter(filter, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)
	if err != nil {
		return fmt.Errorf("watch for sync: %w", err)
	}
	go func() {
		for {
			var call [10]uint64 // a seccomp_notif, which starts with its ID
			if ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&call)) != nil {
				continue
			}
			unix.Sync()
			server.Sync() // if this fails, the node terminates the guest
			answer := struct {
				id, value    uint64
				errno, flags uint32
			}{id: call[0], flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
			// This fails if the caller has gone.
			ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&answer))
		}
	}()
	return nil
}

func ioctl(fd int, request uintptr, argument unsafe.Pointer) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(argument)); errno != 0 {
		return errno
	}
	return nil
}

// A syncMarker lets the volume notice a call of sync under gVisor. There sync is an fsync of each file that is open for
// writing, so the agent keeps one such file open.
type syncMarker struct{ file *os.File }

// open opens the marker file. If the disk is full, the guest runs without it.
func (m *syncMarker) open() {
	m.close()
	m.file, _ = openNonblocking(layout.Own+"/sync", os.O_WRONLY)
}

// close must precede a checkpoint, which would fail if a user had removed the file.
func (m *syncMarker) close() { m.file.Close() }

// writeMapped writes the pages that running processes have changed through their mappings of files.
func (a *agent) writeMapped() error {
	if !hasProcesses() {
		return nil
	}
	if a.kernel {
		unix.Sync()
		return nil
	}
	written := map[string]bool{}
	for _, pid := range otherProcesses() {
		for _, m := range mappings(pid) {
			if written[m.path] || !strings.HasSuffix(m.permissions, "s") || inMemory(m.path) {
				continue
			}
			written[m.path] = true
			if f, err := os.OpenFile(m.path, os.O_RDONLY|unix.O_NONBLOCK, 0); err == nil {
				f.Sync()
				f.Close()
			}
		}
	}
	return nil
}

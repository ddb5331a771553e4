package agent

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// hideAttributes makes lgetxattr report, in every process, that a file has no extended attributes. gVisor cannot set
// any on the host's files. It also answers EBADF for a symbolic link, which makes image builders omit every link.
func hideAttributes() error {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // the call's number
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_LGETXATTR, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.ENODATA)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	_, err := addFilter(filter, unix.SECCOMP_FILTER_FLAG_TSYNC)
	return err
}

// addFilter adds a seccomp filter, and returns the listener's descriptor if the flags ask for one.
func addFilter(filter []unix.SockFilter, flags uintptr) (int, error) {
	program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags,
		uintptr(unsafe.Pointer(program)))
	if errno != 0 {
		return 0, errno
	}
	return int(fd), nil
}

package vmm

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// answerOpenWithStdin makes one kind of open return descriptor 0 without opening anything, in this thread and in the
// program that it executes. That kind is an openat whose flags are O_RDWR alone.
//
// QEMU before 8.2 opens its guest's memory so, although it only maps the file privately, and all its other opens have
// more flags. Guests share that file, so a guest that had taken over its QEMU could write to the memory of the
// others. This way QEMU gets a descriptor that only reads, and needs no right to write the file.
//
// A sealed memfd would also be safe, but each page that a guest touched would then be held in memory twice.
func answerOpenWithStdin() error {
	const (
		load    = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS
		ifEqual = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
		finish  = unix.BPF_RET | unix.BPF_K
		// These are offsets in the kernel's seccomp_data, on a little-endian machine.
		callNumber    = 0
		thirdArgument = 32
	)
	filter := []unix.SockFilter{
		{Code: load, K: callNumber},
		{Code: ifEqual, K: unix.SYS_OPENAT, Jf: 3},
		{Code: load, K: thirdArgument},
		{Code: ifEqual, K: unix.O_RDWR, Jf: 1},
		{Code: finish, K: unix.SECCOMP_RET_ERRNO}, // whose error number is 0, and so the call returns 0
		{Code: finish, K: unix.SECCOMP_RET_ALLOW},
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return errno
	}
	return nil
}

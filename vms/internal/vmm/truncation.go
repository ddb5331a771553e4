package vmm

import (
	"runtime"

	seccomp "github.com/elastic/go-seccomp-bpf"
	"golang.org/x/sys/unix"
)

// forbidTruncation refuses the calls that can shorten a file without the right to write it. Landlock governs those
// only since Linux 6.2, and without root a VMM is the owner of the node's files. The refusal holds for this
// thread, and for the program that it executes.
func forbidTruncation() error {
	truncatesForReading := func(call string, flags uint32) seccomp.NameWithConditions {
		return seccomp.NameWithConditions{Name: call, Conditions: seccomp.ArgumentConditions{
			{Argument: flags, Operation: seccomp.BitsSet, Value: unix.O_TRUNC},
			{Argument: flags, Operation: seccomp.BitsNotSet, Value: unix.O_ACCMODE},
		}}
	}
	// An access mode with both bits asks for neither right.
	truncatesForNothing := func(call string, flags uint32) seccomp.NameWithConditions {
		return seccomp.NameWithConditions{Name: call, Conditions: seccomp.ArgumentConditions{
			{Argument: flags, Operation: seccomp.BitsSet, Value: unix.O_WRONLY},
			{Argument: flags, Operation: seccomp.BitsSet, Value: unix.O_RDWR},
		}}
	}
	opens := []seccomp.NameWithConditions{truncatesForReading("openat", 2), truncatesForNothing("openat", 2)}
	if runtime.GOARCH == "amd64" {
		opens = append(opens, truncatesForReading("open", 1), truncatesForNothing("open", 1))
	}
	refused := seccomp.SyscallGroup{
		Action: seccomp.ActionErrno | seccomp.Action(unix.ENOSYS),
		// A filter cannot read the flags of an open in the last two.
		Names:              []string{"truncate", "openat2", "io_uring_setup"},
		NamesWithCondtions: opens,
	}
	policy := seccomp.Policy{DefaultAction: seccomp.ActionAllow, Syscalls: []seccomp.SyscallGroup{refused}}
	return seccomp.LoadFilter(seccomp.Filter{NoNewPrivs: true, Policy: policy})
}

package jail

import (
	"fmt"
	"os"
	"strings"

	seccomp "github.com/elastic/go-seccomp-bpf"
	"github.com/elastic/go-seccomp-bpf/arch"
	"golang.org/x/sys/unix"
)

// allowed is what Go's runtime, glibc and V8 need once they have started. A name
// that this architecture lacks is skipped.
const allowed = `
	read write writev close
	mmap munmap mprotect mremap madvise brk
	futex sched_yield nanosleep clock_nanosleep restart_syscall
	epoll_wait epoll_pwait epoll_ctl
	rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack
	clock_gettime clock_getres gettimeofday getrandom getpid gettid
	set_robust_list rseq exit exit_group`

// filter answers every other system call with EPERM.
func filter() error {
	here, err := arch.GetInfo("")
	if err != nil {
		return err
	}
	var names []string
	for name := range strings.FieldsSeq(allowed) {
		if _, ok := here.SyscallNames[name]; ok {
			names = append(names, name)
		}
	}
	first := func(name string, op seccomp.Operation, value uint64) seccomp.NameWithConditions {
		return seccomp.NameWithConditions{
			Name:       name,
			Conditions: seccomp.ArgumentConditions{{Operation: op, Value: value}},
		}
	}
	err = seccomp.LoadFilter(seccomp.Filter{
		NoNewPrivs: true,
		Flag:       seccomp.FilterFlagTSync,
		Policy: seccomp.Policy{
			DefaultAction: seccomp.ActionErrno,
			Syscalls: []seccomp.SyscallGroup{
				{Action: seccomp.ActionAllow, Names: names},
				// A filter cannot read the flags of clone3. ENOSYS makes glibc fall back to clone.
				{Action: seccomp.ActionErrno | seccomp.Action(unix.ENOSYS), Names: []string{"clone3"}},
				{
					Action: seccomp.ActionAllow,
					Names:  []string{"sched_getaffinity"},
					NamesWithCondtions: []seccomp.NameWithConditions{
						first("clone", seccomp.BitsSet, unix.CLONE_THREAD),  // threads, not processes
						first("tgkill", seccomp.Equal, uint64(os.Getpid())), // its own threads
						first("sched_setscheduler", seccomp.Equal, 0),       // the calling thread
					},
				},
			},
		},
	})
	if err != nil {
		return fmt.Errorf("apply seccomp: %w", err)
	}
	return nil
}

// Package jail confines a worker: no files, no network, no programs.
package jail

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"github.com/landlock-lsm/go-landlock/landlock"
	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"
)

// A Level is a kind of jail. All but None have the same seccomp filter.
type Level string

const (
	// Namespaces adds an empty root, new user, mount, network, PID, IPC and UTS
	// namespaces, and Landlock if the kernel has it.
	Namespaces Level = "namespaces"
	// Landlock is for hosts that forbid user namespaces.
	Landlock Level = "landlock"
	// Seccomp is for hosts that lack Landlock too.
	Seccomp Level = "seccomp"
	None    Level = "none"
)

// Levels lists the jails, best first.
var Levels = []Level{Namespaces, Landlock, Seccomp, None}

const (
	nobody = 65534
	// maxData is a backstop behind the limits of each isolate. It allows for V8's
	// 4 GiB of heaps, as much outside them, and the threads' stacks.
	maxData = 12 << 30
)

// Attr returns the attributes with which to start a process that will Enter.
func (l Level) Attr() *syscall.SysProcAttr {
	// A session of its own keeps the terminal, and its Ctrl-C, away from a worker.
	attr := &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	if l != Namespaces {
		return attr
	}
	attr.Cloneflags = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWNET |
		unix.CLONE_NEWPID | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS
	attr.Pdeathsig = 0 // Go's check of the parent's PID fails in a new PID namespace
	attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: 0, HostID: os.Getuid(), Size: 1}}
	attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: 0, HostID: os.Getgid(), Size: 1}}
	if canBecomeNobody() { // root maps a second user, for Enter to become
		attr.UidMappings = append(attr.UidMappings, syscall.SysProcIDMap{ContainerID: nobody, HostID: nobody, Size: 1})
		attr.GidMappings = append(attr.GidMappings, syscall.SysProcIDMap{ContainerID: nobody, HostID: nobody, Size: 1})
		attr.GidMappingsEnableSetgroups = true
	}
	return attr
}

// canBecomeNobody reports whether this process is root, and the user "nobody" exists in its user namespace.
func canBecomeNobody() bool {
	ranges, _ := os.ReadFile("/proc/self/uid_map")
	var inside, outside, count int64
	for text := string(ranges); os.Geteuid() == 0; {
		if _, err := fmt.Sscan(text, &inside, &outside, &count); err != nil {
			break
		}
		if inside <= nobody && nobody < inside+count {
			return true
		}
		_, text, _ = strings.Cut(text, "\n")
	}
	return false
}

// Enter confines the calling process, with all its threads, for good.
func (l Level) Enter() error {
	// When the machine runs out of memory, a worker should die before the node.
	os.WriteFile("/proc/self/oom_score_adj", []byte("500"), 0) // best effort
	if l == None {
		return nil
	}
	dropRoot := canBecomeNobody()
	for resource, limit := range map[int]uint64{unix.RLIMIT_DATA: maxData, unix.RLIMIT_CORE: 0} {
		var now unix.Rlimit
		unix.Getrlimit(resource, &now)
		err := unix.Setrlimit(resource, &unix.Rlimit{Cur: min(limit, now.Cur), Max: min(limit, now.Cur)})
		if err != nil {
			return fmt.Errorf("set resource limits: %w", err)
		}
	}
	// Landlock reads /proc on older kernels and forbids mounts, so it comes
	// between making the empty root and entering it.
	const empty = "/dev"
	if l == Namespaces {
		err := unix.Mount("", empty, "tmpfs", unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "size=4k")
		if err != nil {
			return fmt.Errorf("mount an empty root: %w", err)
		}
	}
	if l.canLandlock() {
		if err := landlock.V6.BestEffort().Restrict(); err != nil {
			return fmt.Errorf("apply Landlock: %w", err)
		}
	} else if l == Landlock {
		return errors.New("the kernel has no Landlock")
	}
	if l == Namespaces {
		if err := errors.Join(unix.Chroot(empty), unix.Chdir("/")); err != nil {
			return fmt.Errorf("enter the empty root: %w", err)
		}
	}
	if dropRoot {
		if err := errors.Join(syscall.Setgroups(nil), syscall.Setgid(nobody), syscall.Setuid(nobody)); err != nil {
			return fmt.Errorf("become nobody: %w", err)
		}
	}
	return filter()
}

// canLandlock reports whether Landlock can be used, and prepares for it. Before Landlock's ABI 8, the library restricts
// each thread that it finds in /proc under this process's ID. In a new PID namespace those would be the threads of the
// host's init. So there it mounts a /proc of its own, which a container may refuse.
func (l Level) canLandlock() bool {
	abi, _ := ll.LandlockGetABIVersion()
	if l == Namespaces && abi > 0 && abi < 8 {
		return unix.Mount("proc", "/proc", "proc", unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC,
			"") == nil
	}
	return abi > 0 && l != Seccomp
}

// Escapes tries what a jail forbids, and names each attempt that was not refused.
func Escapes() (could []string) {
	note := func(what string, err error) {
		if !errors.Is(err, unix.EPERM) {
			could = append(could, what)
		}
	}
	closing := func(fd int, err error) error {
		if err == nil {
			unix.Close(fd)
		}
		return err
	}
	note("open a file", closing(unix.Open("/", unix.O_RDONLY, 0)))
	note("open a socket", closing(unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)))
	note("open a Unix socket", closing(unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)))
	note("signal a process", unix.Kill(os.Getpid(), 0))
	// The kernel refuses these arguments with other errors, if it gets to see them.
	note("start a program", unix.Exec("/", nil, nil))
	_, _, errno := unix.RawSyscall(unix.SYS_CLONE, unix.CLONE_SIGHAND, 0, 0)
	note("fork", errno)
	return could
}

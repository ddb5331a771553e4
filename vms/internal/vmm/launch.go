package vmm

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"

	"github.com/landlock-lsm/go-landlock/landlock"
	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/vms/internal/layout"
)

const launcherName = "sandbar-vmm"

// Any binary that links this package can act as the launcher of its own VMMs. The launcher confines a VMM between fork
// and exec, a step for which os/exec has no hook.
func init() {
	if len(os.Args) == 2 && os.Args[0] == launcherName {
		runtime.LockOSThread()
		var l launch
		err := json.Unmarshal([]byte(os.Args[1]), &l)
		if err == nil {
			err = l.enter()
		}
		fmt.Fprintln(os.Stderr, launcherName+":", err)
		os.Exit(1)
	}
}

// A launch describes a VMM's command and its confinement. The VMM has a mount namespace of its own, so its mounts end
// with it.
type launch struct {
	Argv    []string
	Parent  int
	Cgroups []string
	// Binds maps files to those that are mounted on them, read-only.
	Binds map[string]string
	// Served says that descriptor 3 is a mount of a guest's files, which becomes "root".
	Served bool
	// OldDisk, if set, is a block device that is copied to those files instead. The root is then empty.
	OldDisk    string
	Recovering bool
	// UID, if set, is the user that the VMM runs as instead of root.
	UID int
	// KVM gives that user a /dev/kvm of its own, since the host's may be for root alone.
	KVM bool
	// Reads and Writes, if set, are the only files that the VMM may open, apart from the system's own.
	Reads, Writes []string
	// MemoryIsStdin makes the VMM's open of the guest's memory return its standard input; see answerOpenWithStdin.
	MemoryIsStdin bool
}

func (l launch) mounts() bool { return len(l.Binds) > 0 || l.Served || l.KVM }

func (l launch) enter() error {
	for _, entrance := range l.Cgroups {
		if err := os.WriteFile(entrance, []byte("0"), 0); err != nil {
			return err
		}
	}
	// When the machine runs out of memory, a guest should die before the node.
	os.WriteFile("/proc/self/oom_score_adj", []byte("600"), 0)
	unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{})
	for target, source := range l.Binds {
		err := errors.Join(
			os.WriteFile(target, nil, 0o644),
			unix.Mount(source, target, "", unix.MS_BIND, ""),
			unix.Mount("", target, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, ""),
		)
		if err != nil {
			return fmt.Errorf("mount %s: %w", source, err)
		}
	}
	if l.Served {
		if err := errors.Join(l.mountRoot(), l.makeNetwork()); err != nil {
			return err
		}
	}
	if l.KVM {
		if err := l.lendKVM(); err != nil {
			return fmt.Errorf("make a /dev/kvm: %w", err)
		}
	}
	if len(l.Writes) > 0 {
		system := landlock.RODirs("/usr", "/lib", "/lib64", "/nix/store", "/proc/self", "/sys/devices/system").
			IgnoreIfMissing()
		reads := landlock.ROFiles(append(l.Reads, l.Argv[0], "/etc/ld.so.cache", "/dev/urandom")...).IgnoreIfMissing()
		err := landlock.V4.BestEffort().Restrict(system, reads, landlock.RWFiles(append(l.Writes, "/dev/null")...))
		if err != nil {
			return fmt.Errorf("apply Landlock: %w", err)
		}
		if err := forbidTruncation(); err != nil {
			return fmt.Errorf("apply seccomp: %w", err)
		}
	}
	if l.UID != 0 {
		if err := errors.Join(syscall.Setgroups(nil), syscall.Setgid(l.UID), syscall.Setuid(l.UID)); err != nil {
			return fmt.Errorf("give up root: %w", err)
		}
	}
	// A change of user clears this, so it comes last.
	unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0)
	if os.Getppid() != l.Parent {
		return errors.New("the node has gone")
	}
	if l.MemoryIsStdin {
		if err := answerOpenWithStdin(); err != nil {
			return fmt.Errorf("apply seccomp: %w", err)
		}
	}
	return syscall.Exec(l.Argv[0], l.Argv, nil)
}

// makeNetwork sets up the network namespace from which runsc copies the guest's addresses and routes. That is the only
// way to give gVisor a default route, which it needs before it restores sockets.
func (l launch) makeNetwork() error {
	own, err := os.Readlink("/proc/self/ns/net")
	nodes, failure := os.Readlink(fmt.Sprintf("/proc/%d/ns/net", l.Parent))
	if err := errors.Join(err, failure); err != nil || own == nodes {
		return errors.Join(errors.New("the launcher has no network namespace of its own"), err)
	}
	// runsc checks the same, but that of July 2024 does so by a file here, which newer kernels have in every namespace.
	return errors.Join(
		layout.RaiseLoopback(true),
		unix.Mount("none", "/proc/sys/net/core", "tmpfs", unix.MS_RDONLY, ""),
	)
}

func (l launch) lendKVM() error {
	var kvm unix.Stat_t
	err := errors.Join(unix.Stat("/dev/kvm", &kvm), os.MkdirAll("dev", 0o700), unix.Mount("dev", "dev", "tmpfs", 0, ""))
	if err != nil {
		return err
	}
	return errors.Join(
		unix.Mknod("dev/kvm", unix.S_IFCHR|0o600, int(kvm.Rdev)),
		os.Chown("dev/kvm", l.UID, l.UID),
		unix.Mount("dev/kvm", "/dev/kvm", "", unix.MS_BIND, ""),
	)
}

func (l launch) mountRoot() error {
	files := os.NewFile(3, "files")
	if l.OldDisk == "" {
		return layout.Attach(files, "root")
	}
	if err := layout.Attach(files, "files"); err != nil {
		return err
	}
	imported := layout.ImportOldDisk(l.OldDisk, "files", l.Recovering)
	return errors.Join(imported, layout.Mount("root", "root", "tmpfs", 0, ""))
}

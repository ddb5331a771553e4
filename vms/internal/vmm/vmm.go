// Package vmm holds the drivers: Firecracker, QEMU and gVisor. Each starts a guest from
// files, in a process that is confined from the host, and saves it to files again.
package vmm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

// The files in a guest's directory, and in a seed's.
const (
	// OldDisk is a machine's disk in the first format, which a guest has only to copy it to its volume.
	OldDisk = "disk"
	Memory  = "memory"
	State   = "state"
	// Agent is in a seed that has no memory to hold it.
	Agent = "agent"
)

// A Shape is what a snapshot needs to be the same when it is restored.
type Shape struct {
	CPUs     int   `json:"cpus"`
	MemoryMB int64 `json:"memoryMb"`
}

// A Spec describes a guest to start.
type Spec struct {
	Shape
	MilliCPU int64
	// Dir is the guest's own. Its name is unique on the host.
	Dir string
	// Root is the image's file system, and Seed the directory of the guest's seed.
	Root, Seed string
	// From is the directory of the State and the Memory to restore. Without it the guest
	// boots Kernel and Initrd.
	From           string
	Kernel, Initrd string
	// Volume is a mount of the guest's files, for a driver without a kernel, which takes it over.
	Volume *os.File
	// HasOldDisk says that Dir has one, and Recovering that its workspace is wanted too.
	HasOldDisk, Recovering bool
}

func (s Spec) file(name string) string { return filepath.Join(s.Dir, name) }

// Traits say what a driver is and can do.
type Traits struct {
	Name string
	// Hardware says that KVM isolates its guests. Emulated ones are slow.
	Hardware, Emulated bool
	// Kernel says that a guest runs Linux, and that clones share a seed's memory. Otherwise
	// the host's kernel mounts the guest's files, so those must never have been a guest kernel's.
	Kernel bool
	// SavesDeleted says that it can save a process that holds a deleted file.
	SavesDeleted bool
	// Key is the same wherever its snapshots can be restored.
	Key string
}

// A Driver starts guests.
type Driver interface {
	Traits() Traits
	Start(context.Context, Spec) (Guest, error)
	// Forget lets go of a Root that has been removed.
	Forget(root string)
	Close()
}

// A HostMounter is a Driver without a kernel. The host serves its guests' files.
type HostMounter interface {
	// OpenImage returns the top directory of a Root.
	OpenImage(root string) (*os.File, error)
}

// A Guest is running until it is stopped.
type Guest interface {
	// Dial returns the connection for the next session on a port.
	Dial(context.Context, channel.Port) (io.ReadWriter, error)
	Pause(context.Context) error
	Resume(context.Context) error
	// Save writes State. With a kernel it also writes the pages that differ from those that
	// the guest started with into Memory, which must be a copy of these. If it succeeds, the
	// guest can only be stopped.
	Save(context.Context) error
	// Stop returns once it has ended. It may be called again.
	Stop()
	// Done is closed when the guest has ended, and Why then explains that to its user.
	Done() <-chan struct{}
	Why() string
	// Output is the last that the VMM and the guest's console printed.
	Output() string
	// MemoryUsed is what the guest holds that the host cannot reclaim.
	MemoryUsed() int64
	// CPUUsed is the processor time that it has had.
	CPUUsed() time.Duration
	// Weigh gives it a part, up to 1, of what a namespace gets of busy processors.
	Weigh(part float64)
	// Waiting reports whether all of its threads wait for something other than a processor or the disk.
	Waiting() bool
	Dozer
}

// A Dozer may be stopped while it is idle, if that makes it cheaper.
type Dozer interface {
	// KeepRunning prevents that until release is called.
	KeepRunning() (release func())
	// SetProcesses says whether the guest has any, whose timers may fall due.
	SetProcesses(any bool)
	Dozing() bool
}

// LookPath also looks where an ordinary user's PATH does not.
func LookPath(name string) (path string, err error) {
	for _, dir := range []string{"", "/usr/local/sbin/", "/usr/sbin/", "/sbin/"} {
		if path, err = exec.LookPath(dir + name); err == nil {
			return filepath.Abs(path)
		}
	}
	return "", fmt.Errorf("%s is not installed", name)
}

// find returns a program and its version. The path has no links, which a setup may later point at another version.
func find(name, remedy string) (path, version string, err error) {
	if path, err = LookPath(name); err != nil {
		return "", "", fmt.Errorf("%w; %s", err, remedy)
	}
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return "", "", err
	}
	out, err := exec.Command(path, "--version").Output()
	if err != nil {
		return "", "", fmt.Errorf("%s --version: %w", path, err)
	}
	version, _, _ = strings.Cut(string(out), "\n")
	return path, version, nil
}

// CheckKVM spares a host that plainly has none the wait for a guest that never answers.
func CheckKVM() error {
	if flags := firstCPU().Flags; runtime.GOARCH == "amd64" && !slices.Contains(flags, "vmx") &&
		!slices.Contains(flags, "svm") {
		return errors.New("the processor offers no virtualisation; use bare metal, or turn on nested virtualisation")
	}
	f, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	if errors.Is(err, os.ErrPermission) {
		return errors.New("this user may not open /dev/kvm; add it to the group kvm")
	}
	if err != nil {
		return errors.New("there is no /dev/kvm; load the module, or give the container that device")
	}
	return f.Close()
}

func firstCPU() (info procfs.CPUInfo) {
	if fs, err := procfs.NewDefaultFS(); err == nil {
		if all, _ := fs.CPUInfo(); len(all) > 0 {
			info = all[0]
		}
	}
	return info
}

// key joins what a driver's snapshots depend on with what all depend on.
func key(parts ...any) string {
	return strings.TrimSpace(fmt.Sprintln(append(parts, runtime.GOARCH, "channel", channel.Version)...))
}

// hostKey is for guests that use the host's processor as it is.
func hostKey() string {
	cpu := firstCPU()
	arm, _ := os.ReadFile("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1") // where those are empty
	return fmt.Sprint(
		cpu.VendorID,
		" ",
		cpu.CPUFamily,
		" ",
		cpu.Model,
		" ",
		cpu.ModelName,
		strings.TrimSpace(string(arm)),
	)
}

func kernelRelease() string {
	var name unix.Utsname
	unix.Uname(&name)
	return unix.ByteSliceToString(name.Release[:])
}

// bootArgs are the kernel's. It stops the VMM if it panics or is told to reboot.
func bootArgs(over string) string {
	return "quiet loglevel=2 panic=-1 cryptomgr.notests no_timer_check audit=0 transparent_hugepage=never " +
		channel.TransportVariable + "=" + over
}

// socketPair returns this process's end, and the one for a child.
func socketPair() (net.Conn, *os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	ours := os.NewFile(uintptr(fds[0]), "ours")
	defer ours.Close()
	conn, err := net.FileConn(ours)
	return conn, os.NewFile(uintptr(fds[1]), "theirs"), err
}

// A guest's reads of its image are limited to these, a second, with the share of one processor.
const (
	diskBytesPerCPU      = 400 << 20
	diskOperationsPerCPU = 20_000
)

func (s Spec) diskRate() (bytes, operations int64) {
	share := max(s.MilliCPU, 500)
	return diskBytesPerCPU * share / 1000, diskOperationsPerCPU * share / 1000
}

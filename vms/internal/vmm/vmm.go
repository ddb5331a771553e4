// Package vmm has the drivers that run guests: Firecracker, QEMU and gVisor.
//
// Driver.Start boots or restores a guest from the files that a Spec names. It runs the VMM through this binary's
// launcher (launch.go), which confines the VMM before executing it, and tracks the VMM as a process (process.go). The
// caller reaches the guest agent with Guest.Dial. Guest.Save writes the guest back to files, from which a later Start
// can restore it.
package vmm

import (
	"bytes"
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

// These are the files in the directory of a guest or of a base snapshot.
const (
	// OldDisk is a machine's disk in the first format. A guest gets it only to copy it to its volume.
	OldDisk = "disk"
	Memory  = "memory"
	State   = "state"
	// Agent is the guest agent's binary. Only gVisor's base snapshots have it, because they have no Memory to hold it.
	Agent = "agent"
)

// A Shape is the virtual hardware, which must be the same when a snapshot is restored.
type Shape struct {
	CPUs     int   `json:"cpus"`
	MemoryMB int64 `json:"memoryMb"`
}

// A Spec describes a guest to start.
type Spec struct {
	Shape
	MilliCPU int64
	// Dir is the guest's own directory. Its base name is unique on the host.
	Dir string
	// Root is the image's file system, and BaseDir is the directory of the guest's base snapshot.
	Root, BaseDir string
	// From is the directory of the State and the Memory to restore. Without it the guest
	// boots Kernel and Initrd.
	From           string
	Kernel, Initrd string
	// Volume is a mount of the guest's files, for a driver without a kernel. Start closes it.
	Volume *os.File
	// HasOldDisk says that Dir has an OldDisk to copy. Recovering says to copy that disk's workspace too.
	HasOldDisk, Recovering bool
}

func (s Spec) file(name string) string { return filepath.Join(s.Dir, name) }

// Traits say what a driver is and can do.
type Traits struct {
	Name string
	// Hardware says that KVM isolates the guests. Emulated says that the processor is emulated, which is slow.
	Hardware, Emulated bool
	// Kernel says that each guest runs its own Linux kernel, and shares the unchanged pages of its base snapshot.
	// Without it, the host's kernel mounts the guest's files, so a guest kernel must never have written those.
	Kernel bool
	// SavesDeleted says that the driver can save a process that has a deleted file open.
	SavesDeleted bool
	// Key is equal on two nodes exactly when each can restore the other's snapshots.
	Key string
}

// A Driver starts guests.
type Driver interface {
	Traits() Traits
	Start(context.Context, Spec) (Guest, error)
	// Forget releases whatever the driver holds for an image's Root that has been removed.
	Forget(root string)
	Close()
}

// A HostMounter is a Driver without a kernel. The host serves its guests' files.
type HostMounter interface {
	// OpenImage returns the top directory of a Root.
	OpenImage(root string) (*os.File, error)
}

// A Guest is one VM, which runs until it is stopped.
type Guest interface {
	// Dial returns the connection for the next session on a port.
	Dial(context.Context, channel.Port) (io.ReadWriter, error)
	Pause(context.Context) error
	Resume(context.Context) error
	// Save writes State. For a guest with a kernel, it also writes the changed pages into Memory, which must already be
	// a copy of the memory that the guest started with. After a successful Save, the guest can only be stopped.
	Save(context.Context) error
	// Stop kills the guest and waits for its end. It may be called more than once.
	Stop()
	// Done is closed when the guest has ended. Why then gives the reason, in words that are fit for users.
	Done() <-chan struct{}
	Why() string
	// Output returns the latest output of the VMM and of the guest's console.
	Output() string
	// MemoryUsed returns the bytes that the guest holds and that the host cannot reclaim.
	MemoryUsed() int64
	// CPUUsed returns the processor time that the guest has had.
	CPUUsed() time.Duration
	// Weigh gives the guest a fraction, up to 1, of the processor time that a namespace gets on a busy host.
	Weigh(part float64)
	// Waiting reports whether all of the guest's threads are blocked on something other than a processor or the disk.
	Waiting() bool
	Idler
}

// An Idler is a guest that the host may stop while it has nothing to do; see idle.go.
type Idler interface {
	// KeepRunning keeps the guest from being stopped until release is called.
	KeepRunning() (release func())
	// SetProcesses says whether the guest has any processes, whose timers must not be late by much.
	SetProcesses(any bool)
	Idle() bool
}

// LookPath is like exec.LookPath, but also searches the sbin directories, which an ordinary user's PATH lacks.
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

// CheckKVM returns an error if the host plainly cannot use KVM. That saves waiting for a guest that would never answer.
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

// key builds a Traits.Key from a driver's own parts, the architecture and the version of the guest protocol.
func key(parts ...any) string {
	return strings.TrimSpace(fmt.Sprintln(append(parts, runtime.GOARCH, "channel", channel.Version)...))
}

// hostKey identifies the host's processor, for guests that use it without emulation.
func hostKey() string {
	cpu := firstCPU()
	// On ARM the fields of cpu are empty, and this register identifies the processor.
	arm, _ := os.ReadFile("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1")
	return fmt.Sprintf("%s %s %s %s%s", cpu.VendorID, cpu.CPUFamily, cpu.Model, cpu.ModelName, bytes.TrimSpace(arm))
}

func kernelRelease() string {
	var name unix.Utsname
	unix.Uname(&name)
	return unix.ByteSliceToString(name.Release[:])
}

// bootArgs returns the guest kernel's command line. A panic or a reboot ends the VMM.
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

// These limit a guest's reads of its image, for each second and each processor of its size.
const (
	diskBytesPerCPU      = 400 << 20
	diskOperationsPerCPU = 20_000
)

func (s Spec) diskRate() (bytes, operations int64) {
	share := max(s.MilliCPU, 500)
	return diskBytesPerCPU * share / 1000, diskOperationsPerCPU * share / 1000
}

package vmm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/cgroup"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

type qemu struct {
	path    string
	traits  Traits
	cgroups *cgroup.Group
	// tscKHz is the rate of the counter that an emulated x86 guest reads from the host.
	tscKHz int
	// readsOnly says that this QEMU can map memory from a read-only file, as it can since 8.2.
	readsOnly bool
}

// QEMU returns the QEMU driver, which emulates the processor unless kvm is set. It needs no privileges.
func QEMU(cgroups *cgroup.Group, kvm bool) (Driver, error) {
	program, packaged := "qemu-system-x86_64", "qemu-system-x86"
	if runtime.GOARCH == "arm64" {
		program, packaged = "qemu-system-aarch64", "qemu-system-arm"
	}
	path, version, err := find(program, "on Debian or Ubuntu: apt-get install "+packaged)
	if err != nil {
		return nil, err
	}
	// Without the distribution's revision, or the patch level.
	var major, minor int
	fmt.Sscanf(version, "QEMU emulator version %d.%d", &major, &minor)
	q := &qemu{path: path, cgroups: cgroups, readsOnly: major*100+minor >= 802}
	q.traits = Traits{Name: "qemu", Kernel: true, SavesDeleted: true, Hardware: kvm, Emulated: !kvm}
	if kvm {
		q.traits.Key = key("qemu", major, minor, "kvm", q.machine(), hostKey(), kernelRelease())
		return q, CheckKVM()
	}
	q.tscKHz = int(math.Round(firstCPU().BogoMips/2)) * 1000
	q.traits.Key = key("qemu", major, minor, "tcg", q.machine(), emulatedCPU(), q.tscKHz/10_000)
	return q, nil
}

func (q *qemu) Traits() Traits { return q.traits }
func (q *qemu) Forget(string)  {}
func (q *qemu) Close()         {}

type qemuGuest struct {
	process
	alwaysRunning
	spec         Spec
	agent, files net.Conn
	monitor      monitor
	// mapped is the file that the guest's memory is a private copy of.
	mapped string
}

// The descriptors that QEMU starts with. It opens files through them, since it may be unable
// to reach their directories.
const (
	fdAgent = 3 + iota
	fdFiles
	fdMonitor
	fdMemory
	fdRoot
	fdSaved // the State that Save writes
	fdFirst // a pipe with the State to restore, or the kernel, the initrd and perhaps an old disk
)

func through(fd int) string { return fmt.Sprint("/proc/self/fd/", fd) }

// emulatedCPU leaves out features that cost more to emulate than they save.
func emulatedCPU() string {
	if runtime.GOARCH == "arm64" {
		return "max"
	}
	return "max,la57=off,erms=off,fsrm=off,pku=off" // Linux hangs on fsrm without erms
}

func (q *qemu) machine() string {
	const x86 = "microvm,acpi=on,rtc=on" // with option ROMs, without which QEMU 10 finds no kernel
	switch {
	case runtime.GOARCH == "arm64":
		return "virt,gic-version=max"
	case q.traits.Emulated: // QEMU would wake for each tick of this timer, which the guest does not use
		return x86 + ",pit=off"
	}
	return x86
}

func (q *qemu) arguments(s Spec) []string {
	args := bootArgs(channel.OverPort) + " console=ttyS0 reboot=t"
	if runtime.GOARCH == "arm64" {
		args = bootArgs(channel.OverPort) + " console=ttyAMA0"
	}
	accel, cpu := "kvm", "host"
	if q.traits.Emulated {
		// A guest cannot calibrate its counter against emulated timers, and most boots would hang.
		// At random addresses a program is translated anew each time, and starts three times slower.
		accel = "tcg,tb-size=64"
		cpu = emulatedCPU()
		args += fmt.Sprintf(" tsc_early_khz=%d tsc=reliable mitigations=off norandmaps", q.tscKHz)
	}
	bytes, operations := s.diskRate()
	memory := through(fdMemory)
	if q.readsOnly {
		memory += ",readonly=on,rom=off"
	}
	argv := strings.Fields(fmt.Sprintf(`
		-M %s,memory-backend=ram,suppress-vmdesc=on -accel %s -cpu %s -smp %d -m %dM -nodefaults -no-user-config -nic none -display none -no-reboot
		-sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny -global migration.send-configuration=off -serial stdio
		-object memory-backend-file,id=ram,size=%[5]dM,share=off,merge=off,mem-path=%s
		-drive id=root,if=none,format=raw,readonly=on,file.locking=off,throttling.bps-total=%d,throttling.iops-total=%d,file.filename=%s
		-device virtio-blk-device,drive=root -device virtio-serial-device,max_ports=3
		-chardev socket,id=agent,fd=%d -device virtserialport,chardev=agent,nr=%d
		-chardev socket,id=files,fd=%d -device virtserialport,chardev=files,nr=%d
		-chardev socket,id=monitor,fd=%d -mon chardev=monitor,mode=control`,
		q.machine(), accel, cpu, s.CPUs, s.MemoryMB, memory, bytes, operations, through(fdRoot),
		fdAgent, channel.AgentPort, fdFiles, channel.FilesPort, fdMonitor))
	if s.HasOldDisk {
		drive := "id=disk,if=none,format=raw,cache.no-flush=on,file.filename=" + through(fdFirst+2)
		argv = append(argv, "-drive", drive, "-device", "virtio-blk-device,drive=disk")
	}
	if s.From != "" {
		return append(argv, "-incoming", fmt.Sprint("fd:", fdFirst))
	}
	return append(argv, "-kernel", through(fdFirst), "-initrd", through(fdFirst+1), "-append", args)
}

// nextState keeps a failed Save from harming the State that the guest started from.
const nextState = "state.next"

func (q *qemu) Start(ctx context.Context, s Spec) (Guest, error) {
	g := &qemuGuest{spec: s, mapped: s.file(Memory)}
	l := launch{Argv: append([]string{q.path}, q.arguments(s)...), Reads: []string{s.Root, s.Kernel, s.Initrd}}
	opened := []string{s.Kernel, s.Initrd}
	if s.From != "" {
		g.mapped = filepath.Join(s.From, Memory)
		l.Reads = []string{s.Root}
		opened = nil
	}
	written := []string{s.file(nextState)}
	if s.HasOldDisk {
		written, opened = append(written, s.file(OldDisk)), append(opened, s.file(OldDisk))
	}
	l.Writes = written
	l.Reads = append(l.Reads, g.mapped)
	err := os.WriteFile(s.file(nextState), nil, 0o600)
	if os.Geteuid() == 0 {
		l.UID = ownUser()
		err = errors.Join(err, os.Chmod(g.mapped, 0o644))
		for _, name := range written {
			err = errors.Join(err, os.Chown(name, l.UID, l.UID))
		}
	}
	files := make([]*os.File, 3)
	for i, conn := range []*net.Conn{&g.agent, &g.files, &g.monitor.conn} {
		if err == nil {
			if *conn, files[i], err = socketPair(); err == nil {
				g.closers = append(g.closers, *conn)
			}
		}
	}
	for _, name := range append([]string{g.mapped, s.Root, s.file(nextState)}, opened...) {
		f, failure := os.Open(name)
		files, err = append(files, f), errors.Join(err, failure)
	}
	if s.From != "" {
		f, failure := piped(filepath.Join(s.From, State))
		files, err = append(files, f), errors.Join(err, failure)
	}
	if q.traits.Hardware {
		l.Writes = append(l.Writes, "/dev/kvm")
		l.KVM = l.UID != 0
	}
	var stdin *os.File
	if err == nil && !q.readsOnly {
		l.MemoryIsStdin = true
		stdin, err = openAtEnd(g.mapped) // the guest's console also reads stdin, and must get nothing
	}
	if err != nil {
		closeAll(g.closers, append(files, stdin))
		return nil, err
	}
	if err := g.start(s, l, q.cgroups, vmmMemory, 256, stdin, files...); err != nil {
		return nil, err
	}
	err = g.monitor.run(ctx, "qmp_capabilities", nil, nil)
	if err == nil && s.From != "" {
		err = g.awaitRestore(ctx)
	}
	if err != nil {
		return nil, g.fail(fmt.Errorf("start QEMU: %w", err))
	}
	return g, nil
}

func openAtEnd(name string) (*os.File, error) {
	f, err := os.Open(name)
	if err == nil {
		_, err = f.Seek(0, io.SeekEnd)
	}
	return f, err
}

// piped returns a pipe with the content of a small file, because QEMU 11 restores from no other kind of descriptor.
func piped(name string) (*os.File, error) {
	data, err := os.ReadFile(name)
	if err != nil {
		return nil, err
	}
	from, to, err := os.Pipe()
	if err == nil {
		go func() {
			defer to.Close()
			to.Write(data) // this fails only if QEMU has ended
		}()
	}
	return from, err
}

func closeAll(closers []io.Closer, files []*os.File) {
	for _, closer := range closers {
		closer.Close()
	}
	for _, f := range files {
		f.Close()
	}
}

func (g *qemuGuest) awaitRestore(ctx context.Context) error {
	err := g.retry(ctx, func() error {
		var answer struct{ Status string }
		if err := g.monitor.run(ctx, "query-status", nil, &answer); err != nil || answer.Status != "inmigrate" {
			return err
		}
		return errors.New("it is still restoring")
	})
	if err != nil {
		return err
	}
	return g.Resume(ctx)
}

func (g *qemuGuest) Dial(_ context.Context, port channel.Port) (io.ReadWriter, error) {
	if port == channel.FilesPort {
		return g.files, nil
	}
	return g.agent, nil
}

func (g *qemuGuest) Pause(ctx context.Context) error  { return g.monitor.run(ctx, "stop", nil, nil) }
func (g *qemuGuest) Resume(ctx context.Context) error { return g.monitor.run(ctx, "cont", nil, nil) }

// Save does not use a migration, which would read every page of the privately mapped memory. It saves only the devices,
// with a command that is named for Xen but works without it.
func (g *qemuGuest) Save(ctx context.Context) error {
	err := g.Pause(ctx)
	if err == nil {
		err = g.monitor.run(
			ctx,
			"xen-save-devices-state",
			map[string]any{"filename": through(fdSaved), "live": false},
			nil,
		)
	}
	if err == nil {
		err = copyChangedPages(g.cmd.Process.Pid, g.mapped, g.spec.file(Memory))
	}
	if err == nil {
		return os.Rename(g.spec.file(nextState), g.spec.file(State))
	}
	return errors.Join(err, g.Resume(ctx))
}

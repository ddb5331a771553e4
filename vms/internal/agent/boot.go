package agent

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/vms/internal/layout"
)

type mount struct {
	source, target, kind string
	flags                uintptr
	options              string
}

func mountAll(mounts ...mount) error {
	for _, m := range mounts {
		if err := layout.Mount(m.source, m.target, m.kind, m.flags, m.options); err != nil {
			return err
		}
	}
	return nil
}

// boot does the part of the start that is the same for every sandbox, and that can therefore be in a base snapshot.
func boot() error {
	if err := installModuleLoader(); err != nil {
		return err
	}
	err := mountAll(
		mount{"dev", "/dev", "devtmpfs", unix.MS_NOSUID, ""},
		mount{"proc", "/proc", "proc", 0, ""},
		mount{"sys", "/sys", "sysfs", 0, ""},
	)
	if err != nil {
		return err
	}
	modules, _ := filepath.Glob("/" + layout.Modules + "/*") // their names are in order
	for _, name := range modules {
		if err := loadModule(name); err != nil {
			return fmt.Errorf("load %s: %w", name, err)
		}
	}
	for link, target := range map[string]string{"fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1",
		"stderr": "fd/2"} {
		err = errors.Join(err, os.Symlink(target, "/dev/"+link))
	}
	for setting, value := range map[string]string{"fs/inotify/max_user_watches": "1048576",
		"fs/inotify/max_queued_events": "65536", "net/ipv4/ip_unprivileged_port_start": "0"} {
		err = errors.Join(err, os.WriteFile("/proc/sys/"+setting, []byte(value), 0))
	}
	return errors.Join(
		err, unix.Sethostname([]byte(layout.Hostname)), layout.RaiseLoopback(false), routeEverywhere(),
		layout.Mount(disk(true), imageDir, "ext4", unix.MS_RDONLY, ""),
	)
}

func loadModule(name string) error {
	f, err := os.Open(name)
	if err != nil {
		return err
	}
	defer os.Remove(name)
	defer f.Close()
	// ENODEV means that the module is for another processor.
	if err := unix.FinitModule(int(f.Fd()), "", 0); err != nil && err != unix.ENODEV {
		return err
	}
	return nil
}

// moduleLoader is the program that the kernel runs when it needs a module, as it does for Docker's firewall rules.
const moduleLoader = "/sbin/modprobe"

// installModuleLoader installs this binary as moduleLoader in the initramfs, which remains the kernel's own root. The
// kernel starts the loader without standard files, so Go opens /dev/null. That device must therefore exist beneath the
// mount on /dev, which is later moved away.
func installModuleLoader() error {
	return errors.Join(
		os.MkdirAll("/dev", 0o755), unix.Mknod("/dev/null", unix.S_IFCHR|0o666, int(unix.Mkdev(1, 3))),
		os.MkdirAll(filepath.Dir(moduleLoader), 0o755), os.Symlink("/init", moduleLoader),
	)
}

// loadForKernel runs the sandbox's own modprobe for the module that the kernel has asked for.
func loadForKernel() error {
	// The sandbox's root is mounted on top of the initramfs, and ".." leads to the top mount.
	if err := errors.Join(unix.Chroot("/.."), unix.Chdir("/")); err != nil {
		return err
	}
	return unix.Exec(moduleLoader, []string{"modprobe", "--quiet", "--", os.Args[len(os.Args)-1]}, os.Environ())
}

// disk returns the read-only block device, which is the image, or the writable one, which is an old disk. VMMs attach
// the two in different orders.
func disk(readOnly bool) string {
	if flag, _ := os.ReadFile("/sys/block/vda/ro"); (string(flag) == "1\n") == readOnly {
		return "/dev/vda"
	}
	return "/dev/vdb"
}

// hasOldDisk reports whether the guest was started only to copy a disk of the first format to its volume.
func hasOldDisk() bool {
	_, err := os.Stat(disk(false))
	return err == nil
}

// mountRoot makes the served files the root.
func mountRoot() error {
	err := mountAll(
		mount{"/dev", "/root/dev", "", unix.MS_MOVE, ""},
		mount{"proc", "/root/proc", "proc", 0, ""}, // anew, for the agent's PID namespace
		mount{"/sys", "/root/sys", "", unix.MS_MOVE, ""},
		mount{"pts", "/root/dev/pts", "devpts", unix.MS_NOSUID, "gid=5,mode=620,ptmxmode=666"},
		mount{"shm", "/root/dev/shm", "tmpfs", unix.MS_NOSUID | unix.MS_NODEV, ""},
		mount{"cgroup", "/root/sys/fs/cgroup", "cgroup2", 0, ""},
	)
	if err != nil {
		return err
	}
	return errors.Join(
		unix.Chdir("/root"),
		unix.Mount(".", "/", "", unix.MS_MOVE, ""),
		unix.Chroot("."),
		unix.Chdir("/"),
	)
}

func setClock(now time.Time) error {
	return unix.ClockSettime(unix.CLOCK_REALTIME, new(unix.NsecToTimespec(now.UnixNano())))
}

// random is /dev/urandom. It is opened only once, because a user may remove the device.
var random = -1

// reseed gives a restored guest random numbers that differ from those of every other guest of its snapshot. Adding
// entropy is not enough, because the generator would keep using its old key for a minute.
func reseed(entropy []byte) (err error) {
	if random < 0 {
		if random, err = unix.Open("/dev/urandom", unix.O_WRONLY|unix.O_CLOEXEC, 0); err != nil {
			return err
		}
	}
	pool := struct {
		bits, size int32
		bytes      [64]byte
	}{}
	pool.size = int32(copy(pool.bytes[:], entropy))
	pool.bits = 8 * pool.size
	if err := ioctl(random, unix.RNDADDENTROPY, unsafe.Pointer(&pool)); err != nil {
		return err
	}
	return unix.IoctlSetInt(random, unix.RNDRESEEDCRNG, 0)
}

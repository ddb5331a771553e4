package agent

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/layout"
)

type mount struct {
	source, target, kind string
	flags                uintptr
	options              string
}

func mountAll(mounts ...mount) error {
	for _, m := range mounts {
		os.MkdirAll(m.target, 0o755) // if that fails, so does the mount
		if err := unix.Mount(m.source, m.target, m.kind, m.flags, m.options); err != nil {
			return fmt.Errorf("mount %s on %s: %w", m.source, m.target, err)
		}
	}
	return nil
}

// boot does all that is the same for every sandbox, and so can be in a seed.
func boot() error {
	err := mountAll(mount{"dev", "/dev", "devtmpfs", unix.MS_NOSUID, ""}, mount{"proc", "/proc", "proc", 0, ""}, mount{"sys", "/sys", "sysfs", 0, ""})
	if err != nil {
		return err
	}
	modules, _ := filepath.Glob("/" + layout.Modules + "/*") // their names are in order
	for _, name := range modules {
		if err := loadModule(name); err != nil {
			return fmt.Errorf("load %s: %w", name, err)
		}
	}
	for link, target := range map[string]string{"fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2"} {
		err = errors.Join(err, os.Symlink(target, "/dev/"+link))
	}
	for setting, value := range map[string]string{"fs/inotify/max_user_watches": "1048576", "fs/inotify/max_queued_events": "65536", "net/ipv4/ip_unprivileged_port_start": "0"} {
		err = errors.Join(err, os.WriteFile("/proc/sys/"+setting, []byte(value), 0))
	}
	if err := errors.Join(err, unix.Sethostname([]byte(layout.Hostname)), layout.RaiseLoopback(false), routeEverywhere(), mountAll(mount{disk(true), "/image", "ext4", unix.MS_RDONLY, ""})); err != nil {
		return err
	}
	// What a shell reads is then in the memory that clones share. An image may have none.
	attr := &syscall.ProcAttr{Dir: "/", Sys: &syscall.SysProcAttr{Chroot: "/image"}}
	if pid, err := syscall.ForkExec("/bin/bash", []string{"bash", "-c", "/bin/true"}, attr); err == nil {
		unix.Wait4(pid, nil, 0, nil)
	}
	return nil
}

func loadModule(name string) error {
	f, err := os.Open(name)
	if err != nil {
		return err
	}
	defer os.Remove(name)
	defer f.Close()
	if err := unix.FinitModule(int(f.Fd()), "", 0); err != nil && err != unix.ENODEV { // which is for another processor
		return err
	}
	return nil
}

// disk tells the image from the sandbox's disk, since VMMs differ in their order.
func disk(readOnly bool) string {
	if flag, _ := os.ReadFile("/sys/block/vda/ro"); (string(flag) == "1\n") == readOnly {
		return "/dev/vda"
	}
	return "/dev/vdb"
}

// mountDisk lays the disk over the image, and makes that the root.
func mountDisk() error {
	if err := mountAll(mount{disk(false), "/disk", "ext4", unix.MS_NOATIME, layout.DiskOptions}); err != nil {
		return err
	}
	overlay, err := layout.Prepare("/image", "/disk")
	if err := errors.Join(err, grow(disk(false), "/disk")); err != nil {
		return err
	}
	err = mountAll(
		mount{"root", "/root", "overlay", unix.MS_NOATIME, overlay},
		mount{"/disk/" + layout.Workspace, "/root" + sandbox.Root, "", unix.MS_BIND, ""},
		mount{"/dev", "/root/dev", "", unix.MS_MOVE, ""},
		mount{"/proc", "/root/proc", "", unix.MS_MOVE, ""},
		mount{"/sys", "/root/sys", "", unix.MS_MOVE, ""},
		mount{"pts", "/root/dev/pts", "devpts", unix.MS_NOSUID, "gid=5,mode=620,ptmxmode=666"},
		mount{"shm", "/root/dev/shm", "tmpfs", unix.MS_NOSUID | unix.MS_NODEV, ""},
		mount{"cgroup", "/root/sys/fs/cgroup", "cgroup2", 0, ""},
	)
	if err != nil {
		return err
	}
	return errors.Join(unix.Chdir("/root"), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot("."), unix.Chdir("/"))
}

func setClock(now time.Time) error {
	return unix.ClockSettime(unix.CLOCK_REALTIME, new(unix.NsecToTimespec(now.UnixNano())))
}

// random is opened once, since a user may remove it.
var random = -1

// reseed makes a clone's random numbers its own. Writing to the pool is not enough: the
// generator would go on from its old key for a minute.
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
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(random), unix.RNDADDENTROPY, uintptr(unsafe.Pointer(&pool))); errno != 0 {
		return errno
	}
	return unix.IoctlSetInt(random, unix.RNDRESEEDCRNG, 0)
}

// grow makes a mounted disk's file system fill its device, if the sandbox's size has grown.
func grow(device, disk string) error {
	const resize, blockSize = 0x40086610, 4096 // EXT4_IOC_RESIZE_FS
	f, err := os.Open(device)
	if err != nil {
		return err
	}
	defer f.Close()
	size, err := f.Seek(0, io.SeekEnd)
	var usable unix.Statfs_t
	if err := errors.Join(err, unix.Statfs(disk, &usable)); err != nil || int64(usable.Blocks)*blockSize > size/4*3 { // each size is twice the last, or more
		return err
	}
	dir, err := os.Open(disk)
	if err != nil {
		return err
	}
	defer dir.Close()
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, dir.Fd(), resize, uintptr(unsafe.Pointer(new(size/blockSize)))); errno != 0 {
		return fmt.Errorf("grow the disk: %w", errno)
	}
	return nil
}

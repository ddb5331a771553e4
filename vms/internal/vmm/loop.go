package vmm

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// A loop is a block device that is backed by a file. The kernel removes it once it is neither open nor mounted.
type loop struct{ *os.File }

func attach(name string, readOnly bool) (loop, error) {
	mode := os.O_RDWR
	config := unix.LoopConfig{Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}}
	if readOnly {
		mode = os.O_RDONLY
		config.Info.Flags = config.Info.Flags | unix.LO_FLAGS_READ_ONLY
	}
	file, err := os.OpenFile(name, mode, 0)
	if err != nil {
		return loop{}, err
	}
	defer file.Close()
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		return loop{}, err
	}
	defer control.Close()
	for config.Fd = uint32(file.Fd()); ; {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return loop{}, fmt.Errorf("find a loop device: %w", err)
		}
		device, err := os.OpenFile(fmt.Sprint("/dev/loop", number), mode, 0)
		if err == nil {
			if err = unix.IoctlLoopConfigure(int(device.Fd()), &config); err == nil {
				return loop{device}, nil
			}
			device.Close()
		}
		// EBUSY and ENXIO mean that another process took the device first.
		if !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.ENXIO) {
			return loop{}, fmt.Errorf("attach a loop device: %w", err)
		}
	}
}

// mountImage returns a detached mount of an image's file system. The mount disappears once nothing has it open.
func mountImage(root string) (*os.File, error) {
	device, err := attach(root, true)
	if err != nil {
		return nil, err
	}
	defer device.Close()
	config, err := unix.Fsopen("ext4", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, err
	}
	defer unix.Close(config)
	err = errors.Join(
		unix.FsconfigSetString(config, "source", device.Name()),
		unix.FsconfigSetFlag(config, "ro"),
		unix.FsconfigCreate(config),
	)
	if err != nil {
		return nil, err
	}
	const attributes = unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NOEXEC
	mount, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, attributes)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(mount), root), nil
}

package vmm

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// A loop is a block device on a file. It goes by itself once it is neither open nor mounted.
type loop struct{ *os.File }

func attach(name string, readOnly bool) (loop, error) {
	mode, config := os.O_RDWR, unix.LoopConfig{Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}}
	if readOnly {
		mode, config.Info.Flags = os.O_RDONLY, config.Info.Flags|unix.LO_FLAGS_READ_ONLY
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
		if !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.ENXIO) { // or else it is another's, or was until now
			return loop{}, fmt.Errorf("attach a loop device: %w", err)
		}
	}
}

// An unmounting loop is closed only once its file system has been written out, which goes on
// after the last process in its namespace has ended.
type unmounting struct{ loop }

func (u unmounting) Close() error {
	for {
		fd, err := unix.Open(u.Name(), unix.O_RDONLY|unix.O_EXCL|unix.O_CLOEXEC, 0)
		if err != unix.EBUSY {
			unix.Close(fd)
			u.Sync()
			return u.loop.Close()
		}
		time.Sleep(time.Millisecond)
	}
}

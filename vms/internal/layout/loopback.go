package layout

import (
	"errors"

	"golang.org/x/sys/unix"
)

// Address is every guest's own IP address. It is in the range for benchmarks, which no network routes.
var Address = [4]byte{198, 18, 0, 1}

// RaiseLoopback brings the loopback device up, with Address beside 127.0.0.1. With everywhere, the subnet of Address is
// all of IPv4.
func RaiseLoopback(everywhere bool) error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	up, _ := unix.NewIfreq("lo")
	up.SetUint16(unix.IFF_UP)
	set := func(what uint, value [4]byte) error {
		request, _ := unix.NewIfreq("lo:out")
		request.SetInet4Addr(value[:])
		return unix.IoctlIfreq(fd, what, request)
	}
	mask := [4]byte{255, 255, 255, 255}
	if everywhere {
		mask = [4]byte{}
	}
	return errors.Join(
		unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, up),
		set(unix.SIOCSIFADDR, Address),
		set(unix.SIOCSIFNETMASK, mask),
	)
}

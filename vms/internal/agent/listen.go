package agent

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

// listen returns a function that returns the connection for the next session.
func listen(over string, port channel.Port) (func() (*os.File, error), error) {
	switch over {
	case channel.OverStdin:
		// Stdin stays in blocking mode, because after a restore gVisor does not wake an epoll for a host descriptor.
		return func() (*os.File, error) { return os.Stdin, nil }, nil
	case channel.OverPort:
		conn, err := openPort(port)
		return func() (*os.File, error) { return conn, nil }, err
	case channel.OverVsock:
		return listenVsock(port)
	}
	return nil, fmt.Errorf("%s is %q", channel.TransportVariable, over)
}

func pollable(fd int) (*os.File, error) {
	unix.CloseOnExec(fd)
	err := unix.SetNonblock(fd, true)
	return os.NewFile(uintptr(fd), "channel"), err
}

// openPort waits until the virtio-serial port exists and the node is connected to it. An earlier read would return EOF.
func openPort(port channel.Port) (*os.File, error) {
	fd := -1
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		if ports, _ := filepath.Glob(fmt.Sprint("/dev/vport*p", port)); fd < 0 && len(ports) > 0 {
			fd, _ = unix.Open(ports[0], unix.O_RDWR|unix.O_CLOEXEC, 0)
		}
		state := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}
		unix.Poll(state, 0)
		if state[0].Revents == unix.POLLOUT {
			return pollable(fd)
		}
	}
	return nil, fmt.Errorf("no serial port leads to the node")
}

func listenVsock(port channel.Port) (func() (*os.File, error), error) {
	listener, err := unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		err = unix.Bind(listener, &unix.SockaddrVM{CID: unix.VMADDR_CID_ANY, Port: port.Vsock()})
	}
	if err == nil {
		err = unix.Listen(listener, 4)
	}
	var conn *os.File
	return func() (*os.File, error) {
		for conn.Close(); ; {
			fd, _, err := unix.Accept4(listener, unix.SOCK_CLOEXEC)
			if err == nil {
				conn, err = pollable(fd)
			}
			if err != unix.EINTR && err != unix.ECONNABORTED {
				return conn, err
			}
		}
	}, err
}

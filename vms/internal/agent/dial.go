package agent

import (
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

// connect tries both loopback addresses, because a server that listens on "localhost" may use either.
func connect(port int) (*os.File, error) {
	for family, address := range []unix.Sockaddr{&unix.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}},
		&unix.SockaddrInet6{Port: port, Addr: [16]byte{15: 1}}} {
		fd, err := unix.Socket([]int{unix.AF_INET, unix.AF_INET6}[family], unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			continue
		}
		for err = unix.EINTR; err == unix.EINTR || err == unix.EALREADY; {
			err = unix.Connect(fd, address)
		}
		if err == nil || err == unix.EISCONN {
			unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
			return pollable(fd)
		}
		unix.Close(fd)
	}
	return nil, sandbox.PortClosed.Errorf("nothing in the sandbox listens on port %d", port)
}

func dial(port int, stream *channel.Stream) error {
	conn, err := connect(port)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := stream.Send(channel.Nothing{}); err != nil {
		return err
	}
	sent := make(chan error, 1)
	go func() { sent <- sendAll(conn, stream) }()
	if err := receiveAll(conn, stream); stream.Context().Err() != nil {
		return nil
	} else if err != nil {
		return <-sent // a server may answer without reading it all
	}
	select {
	case err = <-sent:
	case <-stream.Context().Done():
	}
	return err
}

// sendAll sends what it reads from conn to the node, and then an empty message to mark the end.
func sendAll(conn io.Reader, stream *channel.Stream) error {
	buffer := buffers.Get().(*[32 << 10]byte)
	defer buffers.Put(buffer)
	for {
		n, err := conn.Read(buffer[:])
		if err != nil && err != io.EOF {
			stream.Close(err)
			return err
		}
		if err := stream.Send(buffer[:n]); err != nil || n == 0 {
			return err
		}
	}
}

// receiveAll writes what the node sends to conn, and then closes conn for writing.
func receiveAll(conn *os.File, stream *channel.Stream) error {
	for {
		var data []byte
		if err := stream.Receive(&data); err != nil {
			return err
		}
		if len(data) == 0 {
			break
		}
		if _, err := conn.Write(data); err != nil {
			return err
		}
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Control(func(fd uintptr) { unix.Shutdown(int(fd), unix.SHUT_WR) })
}

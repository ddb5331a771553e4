package agent

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/vms/internal/channel"
	"github.com/sandbar-edge/sandbar/vms/internal/layout"
)

// maxWaiting bounds the connections, and the DNS questions, that wait for the node to take them. More are refused.
const maxWaiting = 1024

// egress passes the connections and DNS questions that the kernel has redirected on to the node.
type egress struct {
	names                  nameTable
	connections, questions queue

	mu        sync.Mutex
	listeners []int
	open      map[*os.File]struct{}
}

type queue chan func(*channel.Stream) error

func newEgress() *egress {
	return &egress{
		connections: make(queue, maxWaiting),
		questions:   make(queue, maxWaiting),
		open:        map[*os.File]struct{}{},
	}
}

func bindEgress(kind int, address [4]byte) (int, error) {
	fd, err := unix.Socket(unix.AF_INET, kind|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return -1, err
	}
	return fd, unix.Bind(fd, &unix.SockaddrInet4{Addr: address, Port: egressPort})
}

// onReadable calls take until that finds nothing, and again whenever there is more.
func onReadable(fd int, take func() (more bool)) {
	raw, _ := os.NewFile(uintptr(fd), "outside").SyscallConn()
	raw.Read(func(uintptr) bool {
		for take() {
		}
		return false
	})
}

// start listens on the loopback address and turns the redirection on. It also listens on the guest's own address, to
// which a container engine can send its containers' traffic.
func (o *egress) start() error {
	for _, address := range [][4]byte{{127, 0, 0, 1}, layout.Address} {
		tcp, err := bindEgress(unix.SOCK_STREAM, address)
		udp, failure := bindEgress(unix.SOCK_DGRAM, address)
		if err := errors.Join(err, failure, unix.Listen(tcp, maxWaiting)); err != nil {
			return err
		}
		o.mu.Lock()
		o.listeners = append(o.listeners, tcp)
		o.mu.Unlock()
		go onReadable(tcp, func() bool { return o.accept(tcp) })
		go onReadable(udp, func() bool { return o.receiveQuery(udp) })
	}
	return redirect()
}

func (q queue) offer(serve func(*channel.Stream) error) (taken bool) {
	select {
	case q <- serve:
		return true
	default:
		return false
	}
}

// next serves channel.Accept.
func (o *egress) next(wanted channel.AcceptRequest, stream *channel.Stream) error {
	waiting := o.connections
	if wanted.Questions {
		waiting = o.questions
	}
	select {
	case serve := <-waiting:
		return serve(stream)
	case <-stream.Context().Done():
		return nil
	}
}

func (o *egress) accept(listener int) (more bool) {
	o.mu.Lock()
	fd, _, err := unix.Accept4(listener, unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)
	if err != nil {
		o.mu.Unlock()
		return err == unix.EINTR || err == unix.ECONNABORTED
	}
	unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
	to, err := originalDestination(fd)
	conn := os.NewFile(uintptr(fd), "connection")
	o.open[conn] = struct{}{}
	o.mu.Unlock()

	host := o.names.of(to.Addr())
	serve := func(stream *channel.Stream) error {
		err := stream.Send(channel.Outbound{Host: host, Port: int(to.Port())})
		if err == nil {
			err = relay(conn, stream)
		}
		o.close(conn, err != nil)
		return err
	}
	if err != nil || host == "" || !o.connections.offer(serve) {
		o.close(conn, true)
	}
	return true
}

// lingerFor is how long a program may keep sending after the node has finished with its connection. Closing at once
// would reset the connection, and lose the answer that the program has yet to read.
const lingerFor = 5 * time.Second

// relay copies both ways between a connection and the node. It fails if the connection was cut short.
func relay(conn *os.File, stream *channel.Stream) error {
	sent := make(chan error, 1)
	go func() { sent <- sendAll(conn, stream) }()
	if err := receiveAll(conn, stream); err != nil {
		return err
	}
	defer context.AfterFunc(stream.Context(), func() { conn.SetReadDeadline(time.Now().Add(lingerFor)) })()
	if <-sent != nil {
		conn.SetReadDeadline(time.Now().Add(lingerFor))
		io.Copy(io.Discard, conn)
	}
	return nil
}

func (o *egress) close(conn *os.File, reset bool) {
	o.mu.Lock()
	delete(o.open, conn)
	o.mu.Unlock()
	if raw, err := conn.SyscallConn(); err == nil && reset {
		raw.Control(func(fd uintptr) {
			unix.SetsockoptLinger(int(fd), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
		})
	}
	conn.Close()
}

// reset ends every connection before a snapshot. gVisor does not save its table of redirected connections, so after a
// restore a program would never learn that they are gone.
func (o *egress) reset() {
	o.mu.Lock()
	listeners := o.listeners
	o.mu.Unlock()
	for _, listener := range listeners {
		for o.accept(listener) {
		}
	}
	o.mu.Lock()
	open := o.open
	o.open = map[*os.File]struct{}{}
	o.mu.Unlock()
	for conn := range open {
		o.close(conn, true)
	}
	for {
		select {
		case <-o.connections:
		case <-o.questions:
		default:
			return
		}
	}
}

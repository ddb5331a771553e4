package main

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// A relay stands in front of one UDP port, and delays each packet to and from that port.
type relay struct {
	front  *net.UDPConn
	target netip.AddrPort
	delay  time.Duration
	queue  chan delayed
	tasks  sync.WaitGroup
	backs  map[netip.AddrPort]*net.UDPConn // Each caller has a socket of its own.
}

type delayed struct {
	due  time.Time
	from *net.UDPConn
	to   netip.AddrPort
	data []byte
}

func listenUDP() (*net.UDPConn, error) {
	conn, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err == nil {
		conn.SetReadBuffer(8 << 20) // The kernel may allow less.
	}
	return conn, err
}

func startRelay(target string, roundTrip time.Duration) (_ *relay, err error) {
	r := &relay{delay: roundTrip / 2, queue: make(chan delayed, 1<<15), backs: map[netip.AddrPort]*net.UDPConn{}}
	if r.target, err = netip.ParseAddrPort(target); err != nil {
		return nil, err
	}
	if r.front, err = listenUDP(); err != nil {
		return nil, err
	}
	go func() {
		for p := range r.queue {
			time.Sleep(time.Until(p.due))
			p.from.WriteToUDPAddrPort(p.data, p.to)
		}
	}()
	r.tasks.Go(func() {
		r.pump(r.front, r.backOf)
		for _, back := range r.backs {
			back.Close()
		}
	})
	return r, nil
}

func (r *relay) backOf(caller netip.AddrPort) (*net.UDPConn, netip.AddrPort) {
	if r.backs[caller] == nil {
		back, err := listenUDP()
		if err != nil {
			return nil, r.target
		}
		r.backs[caller] = back
		r.tasks.Go(func() {
			r.pump(back, func(netip.AddrPort) (*net.UDPConn, netip.AddrPort) { return r.front, caller })
		})
	}
	return r.backs[caller], r.target
}

func (r *relay) pump(in *net.UDPConn, onward func(netip.AddrPort) (*net.UDPConn, netip.AddrPort)) {
	for buffer := make([]byte, 1<<16); ; {
		n, from, err := in.ReadFromUDPAddrPort(buffer)
		if err != nil {
			return
		}
		if out, to := onward(from); out != nil {
			select {
			case r.queue <- delayed{time.Now().Add(r.delay), out, to, slices.Clone(buffer[:n])}:
			default: // The queue is full, so drop the packet, as a router would.
			}
		}
	}
}

func (r *relay) address() string { return r.front.LocalAddr().String() }

func (r *relay) stop() {
	r.front.Close()
	r.tasks.Wait()
	close(r.queue)
}

// bareRoundTrip returns the median time of a UDP echo, in milliseconds. With a delay, the echo goes through a relay, so
// the time includes the relay's own overhead.
func bareRoundTrip(delay time.Duration) (float64, error) {
	echo, err := listenUDP()
	if err != nil {
		return 0, err
	}
	defer echo.Close()
	go func() {
		for buffer := make([]byte, 1); ; {
			_, from, err := echo.ReadFromUDPAddrPort(buffer)
			if err != nil {
				return
			}
			echo.WriteToUDPAddrPort(buffer, from)
		}
	}()
	address := echo.LocalAddr().String()
	if delay > 0 {
		r, err := startRelay(address, delay)
		if err != nil {
			return 0, err
		}
		defer r.stop()
		address = r.address()
	}
	conn, err := net.Dial("udp", address)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	conn.SetDeadline(time.Now().Add(time.Minute))
	var times timings
	for range 31 {
		err = errors.Join(err, times.measure(func() error {
			conn.Write([]byte{0})
			_, err := conn.Read(make([]byte, 1))
			return err
		}))
	}
	return times.quantile(0.5), err
}

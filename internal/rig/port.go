package rig

import (
	"net"
	"sync/atomic"
	"testing"
)

// A Port is a UDP socket on loopback that a test can disconnect.
type Port struct {
	net.PacketConn
	cut atomic.Bool
}

// NewPort opens a port at the given address, or else at a free port on loopback.
func NewPort(t testing.TB, address ...string) *Port {
	conn, err := net.ListenPacket("udp", append(address, "127.0.0.1:0")[0])
	if err != nil {
		t.Fatal(err)
	}
	return &Port{PacketConn: conn}
}

// Cut starts or stops dropping every packet, both ways.
func (p *Port) Cut(cut bool) { p.cut.Store(cut) }

func (p *Port) ReadFrom(b []byte) (int, net.Addr, error) {
	for {
		if n, from, err := p.PacketConn.ReadFrom(b); err != nil || !p.cut.Load() {
			return n, from, err
		}
	}
}

func (p *Port) WriteTo(b []byte, to net.Addr) (int, error) {
	if p.cut.Load() {
		return len(b), nil
	}
	return p.PacketConn.WriteTo(b, to)
}

// SetReadBuffer and SetWriteBuffer keep quic-go from warning that they are missing.
func (p *Port) SetReadBuffer(n int) error  { return p.PacketConn.(*net.UDPConn).SetReadBuffer(n) }
func (p *Port) SetWriteBuffer(n int) error { return p.PacketConn.(*net.UDPConn).SetWriteBuffer(n) }

package gossip

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/sandbar-edge/sandbar/internal/mesh"
)

const service = "gossip"

// placeholderAddress is every member's address in memberlist, and is never dialled. Memberlist would refuse a known
// member at a new address, so the mesh finds each member by its name, which is its node ID.
var placeholderAddress = &net.UDPAddr{IP: net.IPv4(192, 0, 2, 1), Port: 1}

// A transport is a memberlist.NodeAwareTransport over the mesh.
type transport struct {
	mesh    *mesh.Mesh
	packets chan *memberlist.Packet
	streams chan net.Conn
	ctx     context.Context
	stop    context.CancelFunc
}

func newTransport(m *mesh.Mesh) *transport {
	t := &transport{mesh: m, packets: make(chan *memberlist.Packet), streams: make(chan net.Conn)}
	t.ctx, t.stop = context.WithCancel(context.Background())
	m.Handle(service, func(ctx context.Context, s *mesh.Stream) { mesh.Hand(ctx, s, t.streams) })
	go func() {
		for {
			select {
			case <-t.ctx.Done():
				return
			case d := <-m.Datagrams():
				select {
				case <-t.ctx.Done():
				case t.packets <- &memberlist.Packet{Buf: d, From: placeholderAddress, Timestamp: time.Now()}:
				}
			}
		}
	}()
	return t
}

func (t *transport) WriteToAddress(data []byte, to memberlist.Address) (time.Time, error) {
	return time.Now(), t.mesh.Send(to.Name, data)
}

func (t *transport) DialAddressTimeout(to memberlist.Address, timeout time.Duration) (net.Conn, error) {
	return t.mesh.Dial(t.ctx, to.Name, mesh.Control, service, timeout)
}

var errNameless = errors.New("the mesh needs a member's name")

func (t *transport) WriteTo([]byte, string) (time.Time, error)           { return time.Time{}, errNameless }
func (t *transport) DialTimeout(string, time.Duration) (net.Conn, error) { return nil, errNameless }
func (t *transport) PacketCh() <-chan *memberlist.Packet                 { return t.packets }
func (t *transport) StreamCh() <-chan net.Conn                           { return t.streams }
func (t *transport) Shutdown() error {
	t.stop()
	return nil
}

func (t *transport) FinalAdvertiseAddr(string, int) (net.IP, int, error) {
	return placeholderAddress.IP, placeholderAddress.Port, nil
}

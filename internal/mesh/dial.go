package mesh

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"time"

	"github.com/quic-go/quic-go"
)

// A Lane is a kind of traffic. Each lane has its own connection to each peer, so that one kind of traffic does not
// queue behind another.
type Lane int

const (
	Control  Lane = iota // Raft, leases and gossip
	Requests             // forwarded requests
	Chunks               // chunks that a commit or a read waits for
	Repair               // background copies of chunks
	lanes
)

// keepAlive is shortest for requests, so that a dead node is noticed soon. A request that was sent to a dead node has
// an unknown outcome, but a request that was not sent can still go to another node.
var keepAlive = [lanes]time.Duration{
	Control:  2 * time.Second,
	Requests: 300 * time.Millisecond,
	Chunks:   time.Second,
	Repair:   2 * time.Second,
}

const (
	dialTimeout = 2 * time.Second
	// redialPause keeps the mesh from dialling in a tight loop when a peer refuses at once.
	redialPause = 100 * time.Millisecond
	silenceTick = 125 * time.Millisecond
)

// ErrUnsent is part of an error if the peer has certainly done nothing.
var ErrUnsent = errors.New("the node cannot be reached")

// link returns a lane's link to a peer, and counts one more stream on it. The link may still be dialling. The caller
// must call release.
func (m *Mesh) link(to string, lane Lane) (*link, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	p := m.peers[to]
	if m.ctx.Err() != nil {
		return nil, net.ErrClosed
	}
	if p == nil {
		return nil, errors.New("its address is not known")
	}
	if l := p.links[lane]; l == nil || l.conn != nil && l.conn.Context().Err() != nil {
		l := &link{ready: make(chan struct{})}
		address := p.address
		p.links[lane] = l
		m.tasks.Go(func() { m.connect(p, l, to, address, lane) })
	}
	p.links[lane].streams++
	return p.links[lane], nil
}

func (m *Mesh) release(l *link) {
	m.mu.Lock()
	defer m.mu.Unlock()
	l.streams--
	l.closeIfDone()
}

func (m *Mesh) connect(p *peer, l *link, to, address string, lane Lane) {
	conn, found, err := m.dial(m.ctx, address, keepAlive[lane])
	if err == nil && (found.ID != to || found.Cluster == "") {
		m.tasks.Go(func() { m.hangUp(conn) })
		err = fmt.Errorf("%s is now node %s", address, found.ID)
	}
	m.mu.Lock()
	l.err = err
	if err == nil {
		l.conn = conn
		p.process = found.Process
		l.closeIfDone()
	}
	close(l.ready)
	m.mu.Unlock()
	if err != nil {
		time.Sleep(redialPause)
		m.mu.Lock()
		defer m.mu.Unlock()
		if p.links[lane] == l {
			p.links[lane] = nil
		}
	}
}

// hangUp closes a connection once the other end has learnt who called.
func (m *Mesh) hangUp(conn *quic.Conn) {
	select {
	case <-conn.Context().Done():
	case <-m.ctx.Done():
	case <-time.After(dialTimeout):
	}
	conn.CloseWithError(0, "")
}

func (m *Mesh) dial(ctx context.Context, address string, keepAlive time.Duration) (*quic.Conn, Peer, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	all, err := m.Resolve(ctx, address)
	if err != nil {
		return nil, Peer{}, err
	}
	var found Peer
	var refused error
	config := m.identity.Load().tlsConfig(func(p Peer, err error) { found, refused = p, err })
	conn, err := m.transport.Dial(ctx, net.UDPAddrFromAddrPort(all[rand.N(len(all))]), config, quicConfig(keepAlive))
	if _, shook := errors.AsType[*quic.TransportError](err); shook && refused != nil {
		return nil, found, refused
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, Peer{}, fmt.Errorf("no answer from UDP %s", address)
	}
	if err != nil {
		return nil, Peer{}, err
	}
	m.track(conn)
	return conn, found, nil
}

// Resolve returns the addresses of a host and port that this node's socket can reach.
func (m *Mesh) Resolve(ctx context.Context, address string) (all []netip.AddrPort, _ error) {
	host, service, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	port, err := net.DefaultResolver.LookupPort(ctx, "udp", service)
	if err != nil {
		return nil, err
	}
	family := "ip"
	if ip := m.cfg.Conn.LocalAddr().(*net.UDPAddr).IP; ip.To4() != nil {
		family = "ip4"
	} else if !ip.IsUnspecified() {
		family = "ip6"
	}
	ips, err := net.DefaultResolver.LookupNetIP(ctx, family, host)
	for _, ip := range ips {
		all = append(all, netip.AddrPortFrom(ip.Unmap(), uint16(port)))
	}
	return all, err
}

// Greet finds out which node is at an address. Its error may be a *Refusal.
func (m *Mesh) Greet(ctx context.Context, address string) (Peer, error) {
	conn, found, err := m.dial(ctx, address, 0)
	if err != nil {
		return found, err
	}
	m.tasks.Go(func() { m.hangUp(conn) })
	if found.Cluster != "" {
		m.notePeer(found)
	}
	return found, nil
}

// Open opens a stream to a service. Nothing is sent before the first write. The
// stream is cut when ctx ends.
func (m *Mesh) Open(ctx context.Context, to string, lane Lane, service string) (*Stream, error) {
	l, err := m.link(to, lane)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnsent, err)
	}
	var q *quic.Stream
	select {
	case <-ctx.Done():
		err = context.Cause(ctx)
	case <-l.ready:
		if err = l.err; err == nil {
			q, err = l.conn.OpenStreamSync(ctx)
		}
	}
	if err != nil {
		m.release(l)
		return nil, fmt.Errorf("%w: %w", ErrUnsent, err)
	}
	s := newStream(q, to)
	s.unsent, _ = appendFrame(nil, service)
	unhook := context.AfterFunc(ctx, func() { s.abort(codeHungUp) })
	s.opened = func() {
		unhook()
		m.release(l)
	}
	s.silent = func() bool {
		m.mu.Lock()
		defer m.mu.Unlock()
		return l.retired
	}
	return s, nil
}

// maxWaitingDatagrams bounds the datagrams that wait for one handshake.
const maxWaitingDatagrams = 16

// Send sends a datagram of up to 1,100 bytes, and does not wait.
func (m *Mesh) Send(to string, data []byte) error {
	l, err := m.link(to, Control)
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ctx.Err() != nil || l.conn == nil && l.streams > maxWaitingDatagrams {
		l.streams--
		return nil
	}
	m.tasks.Go(func() {
		// SendDatagram blocks while its queue is full, so it runs in a task.
		defer m.release(l)
		<-l.ready
		if l.err == nil {
			l.conn.SendDatagram(data)
		}
	})
	return nil
}

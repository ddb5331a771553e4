// Package mesh connects the nodes of a cluster over QUIC, on one UDP port. Both ends of a connection prove with TLS
// that they hold the cluster key. A node is called by its ID, and the mesh remembers the node's latest address.
//
// A Method is a typed call with one answer, and a Transfer is a call that also carries a stream of bytes. Both are
// built on Mesh.Open, which opens a Stream to a service that the other node has registered with Mesh.Handle. Each Lane
// uses a separate connection, so bulk traffic never delays Raft.
//
// If a call's error includes ErrUnsent, the other node has done nothing, and the call is safe to repeat.
package mesh

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quic-go/quic-go"
)

// Config describes this node to the mesh.
type Config struct {
	// Self needs an ID and an Address. Its Cluster is empty if the node has not joined a cluster yet.
	Self Peer
	// Name is the node's name. Unlike the ID, it stays the same if the data directory is replaced.
	Name string
	Keys []Key
	// Conn is the UDP socket. The mesh closes it.
	Conn net.PacketConn
	Log  *slog.Logger
}

// A Handler serves one stream, which is closed when the handler returns. The context ends when the caller hangs up.
type Handler func(ctx context.Context, s *Stream)

// A Mesh is one node's end of every connection.
type Mesh struct {
	cfg       Config
	identity  atomic.Pointer[identity]
	transport *quic.Transport
	ctx       context.Context
	stop      context.CancelFunc
	tasks     sync.WaitGroup
	serving   atomic.Int64
	called    atomic.Bool
	warned    atomic.Int64 // when a refusal was last logged

	found     chan Peer
	datagrams chan []byte

	mu       sync.Mutex
	handlers map[string]Handler
	direct   map[string]any // the functions behind methods, for calls to this node
	peers    map[string]*peer
	conns    map[*quic.Conn]struct{}
}

// Open starts to accept connections.
func Open(cfg Config) (*Mesh, error) {
	m := &Mesh{
		cfg:       cfg,
		found:     make(chan Peer, 1),
		datagrams: make(chan []byte, 1024),
		handlers:  map[string]Handler{},
		direct:    map[string]any{},
		peers:     map[string]*peer{},
		conns:     map[*quic.Conn]struct{}{},
		// The reset key stays the same across restarts. A restarted node can therefore reset a peer's old connection as
		// soon as the peer uses it.
		transport: &quic.Transport{
			Conn:              cfg.Conn,
			StatelessResetKey: (*quic.StatelessResetKey)(cfg.Keys[0].derive("reset " + cfg.Name)),
		},
	}
	self := cfg.Self
	self.Process = rand.Text()
	self.Protocol = cmp.Or(self.Protocol, Protocol)
	self.Oldest = cmp.Or(self.Oldest, oldestProtocol)
	id, err := newIdentity(self, cfg.Keys)
	var listener *quic.Listener
	if err == nil {
		m.identity.Store(id)
		listener, err = m.transport.Listen(&tls.Config{GetConfigForClient: m.serverTLS}, quicConfig(0))
	}
	if err != nil {
		cfg.Conn.Close()
		return nil, err
	}
	m.ctx, m.stop = context.WithCancel(context.Background())
	m.tasks.Go(m.retireSilentLinks)
	m.tasks.Go(func() {
		for {
			conn, err := listener.Accept(m.ctx)
			if err != nil {
				return
			}
			m.tasks.Go(func() { m.serve(conn) })
		}
	})
	return m, nil
}

func quicConfig(keepAlive time.Duration) *quic.Config {
	return &quic.Config{
		KeepAlivePeriod:      keepAlive,
		MaxIdleTimeout:       10 * time.Second,
		HandshakeIdleTimeout: dialTimeout,
		EnableDatagrams:      true,
		// The default size would not pass through a tunnel with an MTU of 1,280 bytes. Packets grow once QUIC has
		// probed the path.
		InitialPacketSize: 1200,
		// This is more than the number of requests that a node can have in progress.
		MaxIncomingStreams:    16384,
		MaxIncomingUniStreams: -1,
		// The connection's window is far larger than a stream's, so that streams with stalled readers cannot use it up.
		MaxStreamReceiveWindow:         8 << 20,
		InitialConnectionReceiveWindow: 4 << 30,
		MaxConnectionReceiveWindow:     4 << 30,
	}
}

func (m *Mesh) serverTLS(hello *tls.ClientHelloInfo) (*tls.Config, error) {
	return m.identity.Load().tlsConfig(func(_ Peer, err error) {
		if now, last := time.Now().Unix(), m.warned.Load(); err != nil && now-last >= 10 &&
			m.warned.CompareAndSwap(last, now) {
			m.cfg.Log.Warn("refused a node", "address", hello.Conn.RemoteAddr().String(), "reason", err)
		}
	}), nil
}

// Self is this node.
func (m *Mesh) Self() Peer { return m.identity.Load().Peer }

// Found yields a cluster member that has called this node while this node belonged to no cluster.
func (m *Mesh) Found() <-chan Peer { return m.found }

// Called reports whether any member of a cluster has ever reached this process.
func (m *Mesh) Called() bool { return m.called.Load() }

// Enter makes the node a member of a cluster. Until then, the node can only call Greet.
func (m *Mesh) Enter(cluster string) error {
	self := m.Self()
	self.Cluster = cluster
	id, err := newIdentity(self, m.cfg.Keys)
	if err == nil {
		m.identity.Store(id)
	}
	return err
}

// Handle serves a service's streams from now on. Services, methods and transfers share one set of names. Handle panics
// if the name is already in use, because the calls that were meant for one handler would otherwise reach the other.
func (m *Mesh) Handle(service string, handler Handler) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, taken := m.handlers[service]; taken {
		panic("mesh: the name " + strconv.Quote(service) + " is registered twice")
	}
	m.handlers[service] = handler
}

// StopHandling refuses the new streams of a service that was registered with Handle. Open streams continue.
func (m *Mesh) StopHandling(service string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.handlers, service)
}

// Datagrams yields the datagrams that peers send. A datagram is dropped if the channel is full.
func (m *Mesh) Datagrams() <-chan []byte { return m.datagrams }

// track notes a connection, so that Close can tell its peer.
func (m *Mesh) track(conn *quic.Conn) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.conns[conn] = struct{}{}
	context.AfterFunc(conn.Context(), func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.conns, conn)
	})
}

func (m *Mesh) serve(conn *quic.Conn) {
	defer conn.CloseWithError(0, "")
	m.track(conn)
	id := m.identity.Load()
	// The peer is verified again, because this node may have entered a cluster since the handshake.
	from, err := id.verify(conn.ConnectionState().TLS.PeerCertificates)
	if err == nil && from.Cluster == "" && id.Cluster != "" {
		// The caller wants to join, and waits for this call back as proof that it can be reached.
		m.tasks.Go(func() { m.Greet(m.ctx, from.Address) })
	}
	if err != nil || from.Cluster == "" {
		return
	}
	m.notePeer(from)
	if from.Process != id.Process {
		m.called.Store(true)
	}
	if id.Cluster == "" {
		select {
		case m.found <- from:
		default:
		}
		return
	}
	// Every datagram and stream records its sender's address again. A process with a copy of the sender's data
	// directory may have called in between, and replaced the address.
	m.tasks.Go(func() {
		for {
			data, err := conn.ReceiveDatagram(m.ctx)
			if err != nil {
				return
			}
			m.notePeer(from)
			select {
			case m.datagrams <- data:
			default:
			}
		}
	})
	for {
		q, err := conn.AcceptStream(m.ctx)
		if err != nil {
			return
		}
		m.notePeer(from)
		m.tasks.Go(func() { m.serveStream(newStream(q, from.ID)) })
	}
}

func (m *Mesh) serveStream(s *Stream) {
	var service string
	err := s.Receive(&service)
	m.mu.Lock()
	handler := m.handlers[service]
	m.mu.Unlock()
	if err != nil || handler == nil {
		s.abort(codeNoService)
		return
	}
	defer s.Close()
	handler(s.Context(), s)
}

// Finish runs do, and then waits for the caller to hang up. Drain waits for every Finish, so a shutdown does not lose
// an answer that is still in transit.
func (m *Mesh) Finish(s *Stream, do func()) {
	m.serving.Add(1)
	defer m.serving.Add(-1)
	do()
	<-s.Context().Done()
}

// Drain waits for the streams that are in Finish, until ctx ends.
func (m *Mesh) Drain(ctx context.Context) {
	for m.serving.Load() > 0 && ctx.Err() == nil {
		time.Sleep(10 * time.Millisecond)
	}
}

// Close ends every connection, and waits for the handlers.
func (m *Mesh) Close() error {
	m.mu.Lock()
	m.stop()
	var all sync.WaitGroup
	for conn := range m.conns {
		all.Go(func() { conn.CloseWithError(0, "the node is shutting down") })
	}
	m.mu.Unlock()
	all.Wait()
	err := errors.Join(m.transport.Close(), m.cfg.Conn.Close())
	m.tasks.Wait()
	return err
}

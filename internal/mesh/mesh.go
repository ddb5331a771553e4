// Package mesh connects nodes over QUIC, on one UDP port, under mutual TLS that is
// rooted in the cluster key. Nodes are called by ID, wherever they now are.
package mesh

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quic-go/quic-go"
)

// Config describes this node to the mesh.
type Config struct {
	// Self needs an ID and an Address, and its Cluster if it has one.
	Self Peer
	// Name outlasts the data directory, unlike the ID.
	Name string
	Keys []Key
	// Conn becomes the mesh's, which closes it.
	Conn net.PacketConn
	Log  *slog.Logger
}

// A Handler serves one stream, which is closed when it returns. Its context ends
// when the caller hangs up.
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
		// With the same key, the node's next process ends its peers' old connections when they are next used.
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
	m.tasks.Go(m.listenForSilence)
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
		// The default does not cross a tunnel of 1,280 bytes. Packets grow once the path is known.
		InitialPacketSize: 1200,
		// More than a node has requests in progress.
		MaxIncomingStreams:    16384,
		MaxIncomingUniStreams: -1,
		// Streams whose readers stall must not use up the connection's window, so it
		// is far larger than theirs.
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

// Found yields a member of a cluster that has called while this node had none.
func (m *Mesh) Found() <-chan Peer { return m.found }

// Called reports whether any member of a cluster has ever reached this process.
func (m *Mesh) Called() bool { return m.called.Load() }

// Enter makes the node a member of a cluster. Until then it can only greet.
func (m *Mesh) Enter(cluster string) error {
	self := m.Self()
	self.Cluster = cluster
	id, err := newIdentity(self, m.cfg.Keys)
	if err == nil {
		m.identity.Store(id)
	}
	return err
}

// Handle serves a service's streams from now on.
func (m *Mesh) Handle(service string, handler Handler) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.handlers[service] = handler
}

// Datagrams yields what peers send. Those that are not taken in time are dropped.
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
	// the node may have entered a cluster since the handshake
	from, err := id.verify(conn.ConnectionState().TLS.PeerCertificates)
	if err == nil && from.Cluster == "" && id.Cluster != "" {
		m.tasks.Go(func() { m.Greet(m.ctx, from.Address) }) // it joins only once it is known to be reachable
	}
	if err != nil || from.Cluster == "" {
		return
	}
	m.met(from)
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
	// Whatever arrives says again where its sender is, in case a process with a copy of
	// the same data directory has called since.
	m.tasks.Go(func() {
		for {
			data, err := conn.ReceiveDatagram(m.ctx)
			if err != nil {
				return
			}
			m.met(from)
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
		m.met(from)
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

// Finish keeps Drain waiting while do runs, and then until the caller has hung up,
// so that an answer is not lost in a shutdown.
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

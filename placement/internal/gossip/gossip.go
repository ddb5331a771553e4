// Package gossip spreads hints about nodes: where they are, whether they answer,
// how far away and how loaded they are. Nothing that must be right rests on it.
package gossip

import (
	"log/slog"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/sandbar-edge/sandbar/internal/codec"
	"github.com/sandbar-edge/sandbar/internal/mesh"
)

// A Load is how busy a node is.
type Load struct {
	Awake int `json:"a"`
	// CapacityMB is the memory that it may use.
	CapacityMB int64 `json:"c"`
	// Full says that it is short of memory or of disk.
	Full bool `json:"f,omitempty"`
	// Closed says that it is so short of disk that it takes no new sandboxes.
	Closed bool `json:"x,omitempty"`
}

// A Member is a node that answers. Memberlist panics if one encodes to more than
// 512 bytes, so the names of its fields are short.
type Member struct {
	Address string `json:"a"`
	Load    Load   `json:"l"`
	// RoundTrip is measured from this node, and is 0 until it has been.
	RoundTrip time.Duration `json:"-"`
}

// Gossip is this node's view of the others.
type Gossip struct {
	mesh      *mesh.Mesh
	list      *memberlist.Memberlist
	transport *transport

	mu      sync.Mutex
	self    Member
	members map[string]Member // by ID
}

// Start starts a list that holds only this node.
func Start(m *mesh.Mesh, self Member, log *slog.Logger) (_ *Gossip, err error) {
	g := &Gossip{mesh: m, self: self, members: map[string]Member{}, transport: newTransport(m)}
	cfg := memberlist.DefaultLANConfig() // the WAN profile takes 30 s to declare a death
	cfg.Name = m.Self().ID
	cfg.Transport = g.transport
	cfg.RequireNodeNames = true
	cfg.ProbeTimeout = 700 * time.Millisecond
	cfg.TCPTimeout = 3 * time.Second
	cfg.GossipInterval = 500 * time.Millisecond // hints can wait, and each round wakes an idle node
	cfg.UDPBufferSize = 1100
	cfg.EnableCompression = false // a QUIC datagram fits in one packet
	cfg.DisableTcpPings = true    // streams share the datagrams' connection, and their fate
	cfg.Delegate = delegate{g}
	cfg.Events = delegate{g}
	cfg.Ping = delegate{g}
	cfg.Logger = slog.NewLogLogger(log.Handler(), slog.LevelDebug)
	if g.list, err = memberlist.Create(cfg); err != nil {
		g.transport.Shutdown()
	}
	return g, err
}

// Join swaps lists with a node whose address the mesh knows. After a long
// partition nothing else brings two lists together.
func (g *Gossip) Join(id string) error {
	_, err := g.list.Join([]string{id + "/" + nowhere.String()})
	return err
}

// Member returns a node, if it answers.
func (g *Gossip) Member(id string) (Member, bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	m, ok := g.members[id]
	return m, ok
}

// SetLoad tells the others of a change, and does not wait for them.
func (g *Gossip) SetLoad(load Load) {
	g.mu.Lock()
	changed := g.self.Load != load
	g.self.Load = load
	g.mu.Unlock()
	if changed {
		g.list.UpdateNode(time.Nanosecond)
	}
}

// Close stops the gossip. The others find out by themselves.
func (g *Gossip) Close() error { return g.list.Shutdown() }

// A delegate is called with memberlist's locks held, so it never calls back.
type delegate struct{ *Gossip }

func (d delegate) NodeMeta(int) []byte {
	d.mu.Lock()
	defer d.mu.Unlock()
	meta, _ := codec.Marshal(d.self)
	return meta
}

func (d delegate) NotifyJoin(n *memberlist.Node) { d.NotifyUpdate(n) }

func (d delegate) NotifyUpdate(n *memberlist.Node) {
	var m Member
	if codec.Unmarshal(n.Meta, &m) != nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	was := d.members[n.Name]
	if m.Address != was.Address {
		d.mesh.Learn(n.Name, m.Address)
	}
	m.RoundTrip = was.RoundTrip
	d.members[n.Name] = m
}

func (d delegate) NotifyLeave(n *memberlist.Node) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.members, n.Name)
}

// NotifyPingComplete follows a shorter time at once, and a longer one slowly, since
// a handshake or a busy moment only ever adds to it.
func (d delegate) NotifyPingComplete(n *memberlist.Node, took time.Duration, _ []byte) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if m, ok := d.members[n.Name]; ok {
		if m.RoundTrip != 0 && took > m.RoundTrip {
			took = m.RoundTrip + (took-m.RoundTrip)/8
		}
		m.RoundTrip = took
		d.members[n.Name] = m
	}
}

func (delegate) AckPayload() []byte              { return nil }
func (delegate) NotifyMsg([]byte)                {}
func (delegate) GetBroadcasts(int, int) [][]byte { return nil }
func (delegate) LocalState(bool) []byte          { return nil }
func (delegate) MergeRemoteState([]byte, bool)   {}

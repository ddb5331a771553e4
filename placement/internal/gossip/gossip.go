// Package gossip spreads hints about nodes: where they are, whether they answer, how far away they are and how loaded.
// It runs hashicorp/memberlist over the mesh. The hints may be stale, so they guide placement and never decide who owns
// a sandbox.
package gossip

import (
	"log/slog"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/sandbar-edge/sandbar/internal/codec"
	"github.com/sandbar-edge/sandbar/internal/mesh"
)

// A Load says how busy a node is. Awake counts the node's sandboxes that are awake.
type Load struct {
	Awake int `json:"a"`
	// CapacityMB is the memory that the node may use.
	CapacityMB int64 `json:"c"`
	// Full says that the node is short of memory or disk.
	Full bool `json:"f,omitempty"`
	// Closed says that the node is so short of disk that it takes no new sandboxes.
	Closed bool `json:"x,omitempty"`
}

// A Member is a node that answers. Memberlist panics if a member's metadata is over 512 bytes, so the encoded field
// names are short.
type Member struct {
	Address string `json:"a"`
	Load    Load   `json:"l"`
	// RoundTrip is measured from this node. It is 0 until the first measurement.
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

// Start starts to gossip, with a member list that holds only this node.
func Start(m *mesh.Mesh, self Member, log *slog.Logger) (_ *Gossip, err error) {
	g := &Gossip{mesh: m, self: self, members: map[string]Member{}, transport: newTransport(m)}
	// The WAN profile would take 30 s to declare a node dead.
	cfg := memberlist.DefaultLANConfig()
	cfg.Name = m.Self().ID
	cfg.Transport = g.transport
	cfg.RequireNodeNames = true
	cfg.ProbeTimeout = 700 * time.Millisecond
	cfg.TCPTimeout = 3 * time.Second
	// Hints are not urgent, and each round of gossip wakes an idle node.
	cfg.GossipInterval = 500 * time.Millisecond
	cfg.UDPBufferSize = 1100
	// Compression gains nothing, because a QUIC datagram already fits in one packet.
	cfg.EnableCompression = false
	// A stream would fail whenever a datagram does, because both share one connection.
	cfg.DisableTcpPings = true
	cfg.Delegate = delegate{g}
	cfg.Events = delegate{g}
	cfg.Ping = delegate{g}
	cfg.Logger = slog.NewLogLogger(log.Handler(), slog.LevelDebug)
	if g.list, err = memberlist.Create(cfg); err != nil {
		g.transport.Shutdown()
	}
	return g, err
}

// Join exchanges member lists with a node whose address the mesh knows. After a long partition, only a Join brings the
// two sides together again.
func (g *Gossip) Join(id string) error {
	_, err := g.list.Join([]string{id + "/" + placeholderAddress.String()})
	return err
}

// Member returns the hints about a node, and false if the node does not answer.
func (g *Gossip) Member(id string) (Member, bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	m, ok := g.members[id]
	return m, ok
}

// SetLoad tells the other nodes of this node's load. It does not wait for them to hear.
func (g *Gossip) SetLoad(load Load) {
	g.mu.Lock()
	changed := g.self.Load != load
	g.self.Load = load
	g.mu.Unlock()
	if changed {
		g.list.UpdateNode(time.Nanosecond)
	}
}

// Close stops gossiping. The other nodes notice when their probes go unanswered.
func (g *Gossip) Close() error { return g.list.Shutdown() }

// A delegate receives memberlist's events. Memberlist holds its locks meanwhile, so a delegate never calls it.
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

// NotifyPingComplete updates a member's round trip. A shorter time is adopted at once and a longer one gradually,
// because a handshake or a busy moment can only lengthen a measurement.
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

package mesh

import (
	"cmp"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A peer is what the mesh knows of another node. The mesh's mutex guards it.
type peer struct {
	address, process string
	links            [lanes]*link
}

// A link is an outgoing connection, or the attempt to make one.
type link struct {
	ready chan struct{} // closed once conn or err is set
	conn  *quic.Conn
	err   error

	// The mesh's mutex guards the rest.
	packets uint64
	silent  time.Duration
	streams int
	retired bool // it takes no new streams, and closes after its last
}

// Learn records a node's address.
func (m *Mesh) Learn(id, address string) { m.notePeer(Peer{ID: id, Address: address}) }

// Forget drops what the mesh knows of a node that will not return.
func (m *Mesh) Forget(id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if p := m.peers[id]; p != nil {
		p.retireAll()
		delete(m.peers, id)
	}
}

// Addresses returns the latest address of each known node, by ID.
func (m *Mesh) Addresses() map[string]string {
	m.mu.Lock()
	defer m.mu.Unlock()
	all := map[string]string{}
	for id, p := range m.peers {
		all[id] = p.address
	}
	return all
}

func (m *Mesh) notePeer(other Peer) {
	if other.ID == m.cfg.Self.ID {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	p := m.peers[other.ID]
	if p == nil {
		p = &peer{}
		m.peers[other.ID] = p
	}
	if other.Address != p.address || other.Process != "" && p.process != "" && other.Process != p.process {
		p.retireAll()
	}
	p.address = other.Address
	p.process = cmp.Or(other.Process, p.process)
}

func (p *peer) retireAll() {
	for lane := range lanes {
		p.retire(lane)
	}
}

func (p *peer) retire(lane Lane) {
	if l := p.links[lane]; l != nil {
		p.links[lane] = nil
		l.retired = true
		l.closeIfDone()
	}
}

func (l *link) closeIfDone() {
	if l.retired && l.streams == 0 && l.conn != nil {
		go l.conn.CloseWithError(0, "")
	}
}

// retireSilentLinks retires the connections whose keep-alives go unanswered. The next stream then needs a new
// handshake, so nothing is sent to a dead node, and the old connection's back-off does not slow traffic after a
// partition heals. Silence is counted in ticks, so that a pause of this process is not mistaken for a silent peer.
func (m *Mesh) retireSilentLinks() {
	for sandbox.Await(m.ctx, silenceTick) {
		m.mu.Lock()
		for _, p := range m.peers {
			for lane, l := range p.links {
				if l == nil || l.conn == nil {
					continue
				}
				stats := l.conn.ConnectionStats()
				l.silent += silenceTick
				if stats.PacketsReceived != l.packets {
					l.packets = stats.PacketsReceived
					l.silent = 0
				}
				if l.silent > 2*keepAlive[lane]+3*stats.SmoothedRTT {
					p.retire(Lane(lane))
				}
			}
		}
		m.mu.Unlock()
	}
}

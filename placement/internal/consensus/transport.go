package consensus

import (
	"context"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

const service = "raft"

// A layer carries Raft's connections over the mesh. A server's address is its ID,
// so a node that comes back elsewhere changes nothing in Raft.
type layer struct {
	mesh     *mesh.Mesh
	accepted chan net.Conn
	ctx      context.Context
	stop     context.CancelFunc
}

func (l *layer) Accept() (net.Conn, error) {
	select {
	case conn := <-l.accepted:
		return conn, nil
	case <-l.ctx.Done():
		return nil, net.ErrClosed
	}
}

// Close also cuts the calls in progress, which Raft would wait for.
func (l *layer) Close() error {
	l.stop()
	return nil
}
func (l *layer) Addr() net.Addr { return mesh.Addr(l.mesh.Self().ID) }

func (l *layer) Dial(id raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	return l.mesh.Dial(l.ctx, string(id), mesh.Control, service, timeout)
}

// A transport is Raft's own, but for how it treats a follower that is down, and a candidate that is new.
type transport struct {
	*raft.NetworkTransport
	layer *layer
	raft  atomic.Pointer[raft.Raft]
	calls chan raft.RPC
}

func newTransport(m *mesh.Mesh, log hclog.Logger) *transport {
	l := &layer{mesh: m, accepted: make(chan net.Conn)}
	l.ctx, l.stop = context.WithCancel(context.Background())
	m.Handle(service, func(ctx context.Context, s *mesh.Stream) { mesh.Hand(ctx, s, l.accepted) })
	t := &transport{
		layer: l,
		calls: make(chan raft.RPC),
		NetworkTransport: raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
			Stream: l, Logger: log, MaxPool: 2, Timeout: 2 * time.Second, MsgpackUseNewTimeFormat: true,
			MaxRPCsInFlight: 128, // with the default of 2, a commit between regions waits for the one before
		}),
	}
	go t.relay()
	return t
}

func (t *transport) Consumer() <-chan raft.RPC { return t.calls }

func (t *transport) relay() {
	for {
		select {
		case <-t.layer.ctx.Done():
			return
		case call := <-t.NetworkTransport.Consumer():
			switch request := call.Command.(type) {
			case *raft.RequestVoteRequest:
				t.vouch(&request.RPCHeader)
			case *raft.RequestPreVoteRequest:
				t.vouch(&request.RPCHeader)
			}
			select {
			case t.calls <- call:
			case <-t.layer.ctx.Done():
			}
		}
	}
}

// vouch has a candidate judged by its log alone, as in Raft's thesis. The library refuses one that
// it does not know as a voter, so a node that missed a promotion might never elect the only node
// that can win. It uses the ID for nothing else: a vote is recorded by address. Pre-votes keep a
// removed node from disturbing a leader.
func (t *transport) vouch(candidate *raft.RPCHeader) {
	if r := t.raft.Load(); r != nil {
		for _, server := range r.GetConfiguration().Configuration().Servers {
			if server.Suffrage == raft.Voter {
				candidate.ID = []byte(server.ID)
			}
		}
	}
}

// AppendEntries goes on trying to send entries while this node leads. After many
// failures Raft would sleep for 10 s between tries, and a follower that had just
// come back would be of no use for that long.
func (t *transport) AppendEntries(
	id raft.ServerID,
	to raft.ServerAddress,
	request *raft.AppendEntriesRequest,
	response *raft.AppendEntriesResponse,
) error {
	heartbeat := request.PrevLogEntry == 0 && request.LeaderCommitIndex == 0 && len(request.Entries) == 0
	request.Entries = fitting(request.Entries) // Raft goes on from the last that is left here
	for {
		err := t.NetworkTransport.AppendEntries(id, to, request, response)
		if err == nil || heartbeat || !t.leads(request.Term, id) || !sandbox.Pause(t.layer.ctx, 100*time.Millisecond) {
			return err
		}
	}
}

// maxAppendBytes crosses a link of 5 Mbit/s within the timeout. Raft bounds only the number of entries,
// and a follower that was sent more than that allows would never catch up.
const maxAppendBytes = 1 << 20

func fitting(entries []*raft.Log) []*raft.Log {
	size := 0
	for i, entry := range entries {
		size += len(entry.Data)
		if size > maxAppendBytes && i > 0 {
			return entries[:i]
		}
	}
	return entries
}

func (t *transport) leads(term uint64, follower raft.ServerID) bool {
	r := t.raft.Load()
	return r != nil && r.State() == raft.Leader && r.CurrentTerm() == term &&
		slices.ContainsFunc(r.GetConfiguration().Configuration().Servers, func(s raft.Server) bool {
			return s.ID == follower
		})
}

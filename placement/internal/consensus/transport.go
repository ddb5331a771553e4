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

// A streamLayer carries Raft's connections over the mesh. A server's Raft address is its node ID, so a node that comes
// back at another network address changes nothing in Raft.
type streamLayer struct {
	mesh     *mesh.Mesh
	accepted chan net.Conn
	ctx      context.Context
	stop     context.CancelFunc
}

func (l *streamLayer) Accept() (net.Conn, error) {
	select {
	case conn := <-l.accepted:
		return conn, nil
	case <-l.ctx.Done():
		return nil, net.ErrClosed
	}
}

// Close also cuts the calls in progress, because Raft's shutdown would wait for them.
func (l *streamLayer) Close() error {
	l.stop()
	return nil
}
func (l *streamLayer) Addr() net.Addr { return mesh.Addr(l.mesh.Self().ID) }

func (l *streamLayer) Dial(id raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	return l.mesh.Dial(l.ctx, string(id), mesh.Control, service, timeout)
}

// A transport is Raft's network transport with two changes. It keeps retrying a follower that is down (see
// AppendEntries), and it accepts a candidate that this node does not yet know as a voter (see acceptCandidate).
type transport struct {
	*raft.NetworkTransport
	layer *streamLayer
	raft  atomic.Pointer[raft.Raft]
	calls chan raft.RPC
}

func newTransport(m *mesh.Mesh, log hclog.Logger) *transport {
	l := &streamLayer{mesh: m, accepted: make(chan net.Conn)}
	l.ctx, l.stop = context.WithCancel(context.Background())
	m.Handle(service, func(ctx context.Context, s *mesh.Stream) { mesh.Hand(ctx, s, l.accepted) })
	t := &transport{
		layer: l,
		calls: make(chan raft.RPC),
		NetworkTransport: raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
			Stream: l, Logger: log, MaxPool: 2, Timeout: 2 * time.Second, MsgpackUseNewTimeFormat: true,
			// With the default of 2, a commit between regions would wait for the commit before it.
			MaxRPCsInFlight: 128,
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
				t.acceptCandidate(&request.RPCHeader)
			case *raft.RequestPreVoteRequest:
				t.acceptCandidate(&request.RPCHeader)
			}
			select {
			case t.calls <- call:
			case <-t.layer.ctx.Done():
			}
		}
	}
}

// acceptCandidate makes Raft judge a candidate by its log alone, as the Raft thesis does. The library refuses a
// candidate that it does not know as a voter, so a node that missed a promotion might never vote for the only node that
// can win.
//
// The fix is to replace the candidate's ID with the ID of a known voter. The library uses the ID for nothing else,
// since it records a vote by address. Pre-votes still keep a removed node from disturbing a leader.
func (t *transport) acceptCandidate(candidate *raft.RPCHeader) {
	if r := t.raft.Load(); r != nil {
		for _, server := range r.GetConfiguration().Configuration().Servers {
			if server.Suffrage == raft.Voter {
				candidate.ID = []byte(server.ID)
			}
		}
	}
}

// AppendEntries keeps trying to send entries for as long as this node leads. After many failures Raft itself would
// sleep for 10 s between tries, and a follower that had just come back would be of no use for that long.
func (t *transport) AppendEntries(
	id raft.ServerID,
	to raft.ServerAddress,
	request *raft.AppendEntriesRequest,
	response *raft.AppendEntriesResponse,
) error {
	heartbeat := request.PrevLogEntry == 0 && request.LeaderCommitIndex == 0 && len(request.Entries) == 0
	// Raft continues from the last entry that is left in the request.
	request.Entries = fitting(request.Entries)
	for {
		err := t.NetworkTransport.AppendEntries(id, to, request, response)
		if err == nil || heartbeat || !t.leads(request.Term, id) || !sandbox.Pause(t.layer.ctx, 100*time.Millisecond) {
			return err
		}
	}
}

// maxAppendBytes can cross a link of 5 Mbit/s within the transport's timeout. Raft bounds only the number of entries in
// a request, and a follower whose requests always timed out would never catch up.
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

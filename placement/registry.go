// Package placement knows who is in the cluster, and who owns each sandbox.
//
// The records are in one Raft group, which a few of the nodes form. Every node,
// voter or not, reaches them the same way: by asking the leader.
package placement

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sandbar-edge/sandbar/internal/disk"
	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/internal/share"
	"github.com/sandbar-edge/sandbar/placement/internal/consensus"
	"github.com/sandbar-edge/sandbar/placement/internal/gossip"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// The records of the cluster. Treat those that a Registry returns as read-only.
type (
	Record = state.Record
	Node   = state.Node
	Token  = state.Token
	Policy = state.Policy
	Query  = state.Query
	Page   = state.Page
	Keyed  = state.IdempotencyKey
	Load   = gossip.Load
)

// Config describes this node.
type Config struct {
	// Node needs its Name, Region, Address and Capabilities.
	Node Node
	Keys []mesh.Key
	// Conn is the peer port, which the Registry closes.
	Conn net.PacketConn
	// Join holds addresses of other nodes.
	Join []string
	// Bootstrap allows a new cluster to be founded, if Dir holds none and no member
	// of one calls within FoundAfter.
	Bootstrap  bool
	FoundAfter time.Duration
	// ReplaceAfter is how long a node is down before its files are copied elsewhere.
	ReplaceAfter time.Duration

	// MemoryLimit is the node's, of which the records may take a part.
	MemoryLimit int64

	FS    vfs.FS
	Dir   string
	Guard *disk.Guard
	Log   *slog.Logger
}

// A Registry is the one client of the one Raft group.
type Registry struct {
	cfg      Config
	identity *identity
	mesh     *mesh.Mesh
	group    *consensus.Group
	gossip   *gossip.Gossip

	leader   leader
	commands chan *pending
	lease    lease
	shared   shared
	routes   routes
	holdings holdings
	stocks   stocks
	// arriving has the bytes that commands on their way into the log may add to each namespace's records.
	arriving share.Ledger
	leading  leading
	lapses   atomic.Int64
	leaving  atomic.Bool
	deleted  func(id string)

	capabilities atomic.Pointer[[]string]

	ctx   context.Context // ends when the node gives up on the cluster
	stop  context.CancelCauseFunc
	tasks sync.WaitGroup
}

// ErrRemoved is part of the cause of its Context's end if the cluster has forgotten the node.
var ErrRemoved error = state.Removed

// Open opens the node's records and its peer port.
func Open(cfg Config) (_ *Registry, err error) {
	r := &Registry{cfg: cfg, commands: make(chan *pending, maxBatch)}
	if r.identity, err = loadIdentity(cfg); err != nil {
		return nil, errors.Join(err, cfg.Conn.Close())
	}
	r.cfg.Node.ID, r.cfg.Node.Release, r.cfg.Node.Format = r.identity.ID, sandbox.Release(), state.Format
	r.capabilities.Store(&cfg.Node.Capabilities)
	self := r.cfg.Node
	r.mesh, err = mesh.Open(
		mesh.Config{
			Self: mesh.Peer{ID: self.ID, Cluster: r.identity.Cluster, Address: self.Address},
			Name: self.Name,
			Keys: cfg.Keys,
			Conn: cfg.Conn,
			Log:  cfg.Log,
		},
	)
	if err != nil {
		return nil, err
	}
	for id, address := range r.identity.Peers {
		r.mesh.Learn(id, address)
	}
	r.ctx, r.stop = context.WithCancelCause(context.Background())
	if r.group, err = consensus.Open(
		consensus.Config{Mesh: r.mesh, FS: cfg.FS, Dir: cfg.Dir, Guard: cfg.Guard, Log: cfg.Log, Fail: r.stop},
	); err != nil {
		return nil, errors.Join(err, r.mesh.Close())
	}
	r.gossip, err = gossip.Start(r.mesh, gossip.Member{Address: self.Address}, cfg.Log)
	if err != nil {
		return nil, errors.Join(err, r.group.Close(), r.mesh.Close())
	}
	r.leader.init(r.ctx)
	r.holdings.awake = map[sandbox.Key]*Owned{}
	r.lease.init(r.ctx)
	r.shared.init()
	r.routes.init()
	r.serve()
	return r, nil
}

// Start starts to look for the cluster, and does not wait to find it. Deleted hears of
// each sandbox that this node deletes.
func (r *Registry) Start(deleted func(id string)) {
	r.deleted = deleted
	for _, task := range []func(){r.seek, r.trackLeader, r.sendCommands, r.keepLease, r.follow, r.revokeLapsed,
		r.keepVoters, r.keepReplicas, r.keepLogSmall} {
		r.tasks.Go(task)
	}
}

// Mesh is how this node reaches the others, by ID.
func (r *Registry) Mesh() *mesh.Mesh { return r.mesh }

// Self is this node as it was configured, with the capabilities that it has now.
func (r *Registry) Self() Node {
	self := r.cfg.Node
	self.Capabilities = *r.capabilities.Load()
	return self
}

// Context ends once the node has no further part in the cluster. Its cause says why.
func (r *Registry) Context() context.Context { return r.ctx }

// Abandon ends every ownership, and fails whatever waits for the cluster.
func (r *Registry) Abandon() { r.stop(sandbox.ErrShuttingDown) }

// Close abandons the cluster, and stops Raft and the mesh.
func (r *Registry) Close() error {
	r.Abandon()
	err := cmp.Or(r.group.Close(), r.gossip.Close(), r.mesh.Close())
	r.tasks.Wait()
	return err
}

// A signal wakes all who wait for something to change. Its user's mutex guards it.
type signal struct{ ch chan struct{} }

func (s *signal) next() <-chan struct{} {
	if s.ch == nil {
		s.ch = make(chan struct{})
	}
	return s.ch
}

func (s *signal) fire() {
	if s.ch != nil {
		close(s.ch)
		s.ch = nil
	}
}

// Package placement knows which nodes are in the cluster, and which node owns each sandbox.
//
// The cluster's records are in one Raft group, whose voters are a few of the nodes. Every node, voter or not, reaches
// the records in the same two ways:
//
//   - It sends a command to the leader (leaderclient.go and commands.go). The leader commits the command, package
//     state applies it, and the outcome comes back. Sandboxes are read and changed in this way.
//   - It reads its LocalCopy of the records that every node needs: nodes, tokens, policies, secrets and templates. The
//     copy follows the leader, and a change returns once every live node has it.
//
// A node may act for its sandboxes only while it holds a Lease, which it renews twice a second. If the renewals stop,
// the leader revokes the lease, and the sandboxes can be claimed by other nodes. Each change of owner raises the
// sandbox's epoch, and the state machine refuses commands from an earlier epoch.
//
// Open returns a Registry, which has one field for each job. Give other packages only the fields that they need. The
// work that a node does only while it leads is in the leader_*.go files.
package placement

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sandbar-edge/sandbar/internal/disk"
	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/consensus"
	"github.com/sandbar-edge/sandbar/placement/internal/gossip"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// These are the cluster's records. Treat the values that this package returns as read-only.
type (
	Record = state.Record
	Node   = state.Node
	Token  = state.Token
	Policy = state.Policy
	Rates  = state.Rates
	Query  = state.Query
	Page   = state.Page
	Load   = gossip.Load

	IdempotencyKey = state.IdempotencyKey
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
	// Bootstrap lets the node found a new cluster, if Dir holds no cluster and no cluster member calls within
	// FoundAfter.
	Bootstrap  bool
	FoundAfter time.Duration
	// ReplaceAfter is how long a node may be down before its files are copied to other nodes.
	ReplaceAfter time.Duration

	// MemoryLimit is the memory that the node may use. The records may take a quarter of it.
	MemoryLimit int64

	FS    vfs.FS
	Dir   string
	Guard *disk.Guard
	Log   *slog.Logger
}

// A Registry starts and stops this node's part in the cluster. Its fields do the work.
type Registry struct {
	Lease           *Lease
	Members         *Members
	Sandboxes       *Sandboxes
	Ownership       *Ownership
	Policies        *Policies
	Tokens          *Tokens
	Secrets         *Secrets
	Templates       *Templates
	IdempotencyKeys *IdempotencyKeys
	Stores          *Stores
	StorageUsage    *StorageUsage
	Backups         *Backups

	*process
	group  *consensus.Group
	gossip *gossip.Gossip
	client *leaderClient
	local  *LocalCopy
	leader *leaderRole
	seeker *seeker
}

// process holds what every part of a Registry has in common: the node's settings, its mesh and its lifetime.
type process struct {
	cfg  Config
	mesh *mesh.Mesh
	// now is the clock that times leases. Tests replace it.
	now func() time.Duration

	ctx   context.Context // ends when the node gives up on the cluster
	stop  context.CancelCauseFunc
	tasks sync.WaitGroup
}

// ErrRemoved is part of the cause with which Registry.Context ends, if an operator has removed this node.
var ErrRemoved error = state.Removed

// Open opens the node's records and its peer port.
func Open(cfg Config) (*Registry, error) {
	id, err := loadIdentity(cfg)
	if err != nil {
		return nil, errors.Join(err, cfg.Conn.Close())
	}
	cfg.Node.ID = id.ID
	cfg.Node.Release = sandbox.Release()
	cfg.Node.Format = state.Format
	r := &Registry{process: &process{cfg: cfg, now: sinceBoot}}
	r.mesh, err = mesh.Open(mesh.Config{
		Self: mesh.Peer{ID: id.ID, Cluster: id.Cluster, Address: cfg.Node.Address},
		Name: cfg.Node.Name,
		Keys: cfg.Keys,
		Conn: cfg.Conn,
		Log:  cfg.Log,
	})
	if err != nil {
		return nil, err
	}
	for peer, address := range id.Peers {
		r.mesh.Learn(peer, address)
	}
	r.ctx, r.stop = context.WithCancelCause(context.Background())
	r.group, err = consensus.Open(
		consensus.Config{Mesh: r.mesh, FS: cfg.FS, Dir: cfg.Dir, Guard: cfg.Guard, Log: cfg.Log, Fail: r.stop},
	)
	if err != nil {
		return nil, errors.Join(err, r.mesh.Close())
	}
	r.gossip, err = gossip.Start(r.mesh, gossip.Member{Address: cfg.Node.Address}, cfg.Log)
	if err != nil {
		return nil, errors.Join(err, r.group.Close(), r.mesh.Close())
	}
	r.assemble(id)
	r.leader.serve()
	return r, nil
}

// assemble builds the parts. Each part depends only on the parts that are built before it.
func (r *Registry) assemble(id *identity) {
	p := r.process
	client := newLeaderClient(p, r.group)
	local := newLocalCopy(p, client)
	lease := newLease(p, client, local)
	leader := &leaderRole{process: p, group: r.group, client: client, local: local, lease: lease}
	r.client = client
	r.local = local
	r.Lease = lease
	r.leader = leader
	r.seeker = &seeker{p, id, r.group, r.gossip, client, local, lease}

	r.Members = &Members{p, r.group, r.gossip, client, local, lease, leader}
	r.Policies = &Policies{local}
	r.Tokens = &Tokens{local}
	r.Secrets = &Secrets{local}
	r.Templates = &Templates{client, local, leader}
	r.IdempotencyKeys = &IdempotencyKeys{p, client}
	r.Stores = &Stores{p, r.gossip, client, local, lease}
	r.StorageUsage = &StorageUsage{client: client}
	r.Backups = &Backups{p, client, local, r.Secrets}
	r.Sandboxes = &Sandboxes{
		process:   p,
		client:    client,
		local:     local,
		lease:     lease,
		leader:    leader,
		members:   r.Members,
		templates: r.Templates,
		routes:    newRouteCache(),
		awake:     &awakeSet{owned: map[sandbox.Key]*Owned{}},
	}
	r.Ownership = &Ownership{p, client, local, lease, r.Members, r.Sandboxes, r.StorageUsage}
}

// Start starts to look for the cluster, and returns without waiting to find it. From then on, onDelete is called with
// the ID of each sandbox that this node deletes.
func (r *Registry) Start(onDelete func(id string)) {
	r.Sandboxes.onDelete = onDelete
	r.tasks.Go(r.seeker.seek)
	r.tasks.Go(func() { r.client.trackLeader(r.Lease.answered) })
	r.tasks.Go(r.client.sendCommands)
	r.tasks.Go(r.Lease.keep)
	r.tasks.Go(r.local.follow)
	r.tasks.Go(r.leader.revokeLapsed)
	r.tasks.Go(r.leader.keepVoters)
	r.tasks.Go(r.leader.keepReplicas)
	r.tasks.Go(r.leader.keepLogSmall)
}

// Context ends once the node has no further part in the cluster. Its cause says why.
func (r *Registry) Context() context.Context { return r.ctx }

// Abandon ends every ownership, and fails every call that waits for the cluster.
func (r *Registry) Abandon() { r.stop(sandbox.ErrShuttingDown) }

// Close abandons the cluster, and stops Raft, gossip and the mesh.
func (r *Registry) Close() error {
	r.Abandon()
	err := cmp.Or(r.group.Close(), r.gossip.Close(), r.mesh.Close())
	r.tasks.Wait()
	return err
}

// A signal wakes every goroutine that waits for a change. The struct that holds a signal guards it with its mutex.
type signal struct{ ch chan struct{} }

// next returns a channel that the next call of fire closes.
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

// Package consensus is this node's part in the cluster's one Raft group. Every
// node has one, which is idle unless the leader makes the node a voter.
package consensus

import (
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/sandbar-edge/sandbar/internal/codec"
	"github.com/sandbar-edge/sandbar/internal/disk"
	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/raftlog"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// timeout is Raft's for heartbeats and elections. An election then fits inside a
// node's lease, and a round trip between any two regions inside the timeout.
const timeout = 500 * time.Millisecond

const keptSnapshots = 2

// The codes that pass only between nodes. After NotLeader nothing was applied, and
// after Deposed something may have been.
const (
	NotLeader sandbox.Code = "not_leader"
	Deposed   sandbox.Code = "deposed"
)

// Config is what a Group needs.
type Config struct {
	Mesh  *mesh.Mesh
	FS    vfs.FS
	Dir   string
	Guard *disk.Guard
	Log   *slog.Logger
	// Fail hears that the node cannot go on.
	Fail func(error)
}

// A Group is Raft, and the state that it has applied here.
type Group struct {
	*raft.Raft
	id        raft.ServerID
	log       *raftlog.Store
	fsm       *fsm
	transport *transport

	// open is shared by each call that waits for Raft. A shutdown never answers the futures that
	// are in its queues, so it waits for those calls instead.
	open   sync.RWMutex
	closed bool
}

// Await makes a request of Raft, and waits for it.
func (g *Group) Await(request func() raft.Future) error {
	g.open.RLock()
	defer g.open.RUnlock()
	if g.closed {
		return raft.ErrNotLeader
	}
	return request().Error()
}

// Open starts Raft on what Dir holds.
func Open(cfg Config) (_ *Group, err error) {
	g := &Group{id: raft.ServerID(cfg.Mesh.Self().ID), fsm: newFSM(cfg.Fail)}
	settings := raft.DefaultConfig()
	settings.LocalID = g.id
	settings.HeartbeatTimeout = timeout + 1
	settings.ElectionTimeout = timeout + 1
	settings.LeaderLeaseTimeout = timeout // see electIfAlone
	settings.BatchApplyCh = true
	settings.MaxAppendEntries = 256
	settings.CommitTimeout = 250 * time.Millisecond // nobody waits for a follower to apply an entry
	settings.SnapshotInterval = 30 * time.Second
	settings.SnapshotThreshold = 16384
	settings.ShutdownOnRemove = false
	settings.NoLegacyTelemetry = true
	// Raft calls each missed heartbeat an error. The registry logs what comes of them.
	settings.Logger = hclog.FromStandardLogger(
		slog.NewLogLogger(cfg.Log.Handler(), slog.LevelDebug),
		&hclog.LoggerOptions{Name: "raft", Level: hclog.Info},
	)

	snapshots, err := raft.NewFileSnapshotStoreWithLogger(cfg.Dir, keptSnapshots, settings.Logger)
	if err != nil {
		return nil, err
	}
	if g.log, err = raftlog.Open(cfg.FS, cfg.FS.PathJoin(cfg.Dir, "log"), cfg.Guard, cfg.Log); err != nil {
		return nil, err
	}
	// Raft saves a term before the entry that founds a cluster, and a crash between
	// the two must not keep it from being founded.
	saved, _ := snapshots.List()
	if last, _ := g.log.LastIndex(); last == 0 && len(saved) == 0 {
		if term, _ := g.log.GetUint64([]byte("CurrentTerm")); term == 1 {
			err = g.log.SetUint64([]byte("CurrentTerm"), 0)
		}
	}
	cached, _ := raft.NewLogCache(128, g.log) // what is in flight; an entry may hold hundreds of commands
	g.transport = newTransport(cfg.Mesh, settings.Logger)
	if err == nil {
		g.Raft, err = raft.NewRaft(settings, g.fsm, cached, g.log, snapshots, g.transport)
	}
	if err != nil {
		return nil, errors.Join(err, g.transport.Close(), g.log.Close())
	}
	g.transport.raft.Store(g.Raft)
	return g, g.electIfAlone()
}

// Found makes this node the only voter of a new group, unless it has a log.
func (g *Group) Found() error {
	if g.LastIndex() > 0 {
		return nil
	}
	alone := raft.Configuration{Servers: []raft.Server{{ID: g.id, Address: raft.ServerAddress(g.id)}}}
	return errors.Join(g.BootstrapCluster(alone).Error(), g.electIfAlone())
}

// electIfAlone spares a lone voter the wait for a leader that cannot exist: Raft
// checks for one at once when its timeout is lowered.
func (g *Group) electIfAlone() error {
	if !g.Alone() {
		return nil
	}
	settings := g.ReloadableConfig()
	settings.HeartbeatTimeout = timeout
	return g.ReloadConfig(settings)
}

// Servers returns the IDs of the voters, and of the nodes that are catching up to vote.
func (g *Group) Servers() (voters, learners []string) {
	for _, server := range g.GetConfiguration().Configuration().Servers {
		if server.Suffrage == raft.Voter {
			voters = append(voters, string(server.ID))
		} else {
			learners = append(learners, string(server.ID))
		}
	}
	return voters, learners
}

// Alone reports whether this node is the only voter.
func (g *Group) Alone() bool {
	voters, _ := g.Servers()
	return len(voters) == 1 && voters[0] == string(g.id)
}

// Leads reports whether this node takes itself for the leader.
func (g *Group) Leads() bool { return g.State() == raft.Leader }

// ErrNotLeader is the answer of a node that does not.
var ErrNotLeader = NotLeader.Errorf("this node does not lead")

// Submit commits commands as one entry. With none, it only proves that what is read
// afterwards is up to date.
func (g *Group) Submit(commands ...state.Command) ([]state.Outcome, error) {
	data, err := codec.Marshal(
		state.Entry{Version: state.Version, At: time.Now().UTC().Truncate(time.Millisecond), Commands: commands},
	)
	if err != nil {
		return nil, err
	}
	var future raft.ApplyFuture
	switch err := g.Await(func() raft.Future {
		future = g.Apply(data, 0)
		return future
	}); {
	case errors.Is(err, raft.ErrNotLeader) || errors.Is(err, raft.ErrLeadershipTransferInProgress):
		return nil, ErrNotLeader
	case err != nil:
		return nil, Deposed.Errorf("%v", err)
	}
	if err, broken := future.Response().(error); broken {
		return nil, Deposed.Errorf("%v", err)
	}
	return future.Response().([]state.Outcome), nil
}

// Read calls look with the state as applied here. It returns a channel that is
// closed when the shared part next changes.
func (g *Group) Read(look func(*state.State)) <-chan struct{} {
	g.fsm.mu.RLock()
	defer g.fsm.mu.RUnlock()
	look(g.fsm.state)
	return g.fsm.shared
}

// Applied is the index of the last entry that the state reflects.
func (g *Group) Applied() uint64 {
	g.fsm.mu.RLock()
	defer g.fsm.mu.RUnlock()
	return g.fsm.applied
}

// Close stops Raft.
func (g *Group) Close() error {
	g.open.Lock()
	g.closed = true
	g.open.Unlock()
	stopped := g.Shutdown()
	g.transport.layer.Close()
	return errors.Join(stopped.Error(), g.log.Close())
}

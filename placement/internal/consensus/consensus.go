// Package consensus runs this node's part in the cluster's one Raft group, on hashicorp/raft.
//
// Every node opens a Group, which stays idle unless the leader makes the node a voter. The leader calls Submit to
// commit commands. Each voter then applies them to its copy of the state machine in package state, and Read gives
// access to that copy. Raft's messages travel over the mesh, and package raftlog keeps the log.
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

// timeout is Raft's heartbeat and election timeout. It is short enough for an election to fit inside a node's lease,
// and long enough for a round trip between any two regions.
const timeout = 500 * time.Millisecond

const keptSnapshots = 2

// These error codes pass only between nodes. After NotLeader, no command was applied. After Deposed, the commands may
// or may not have been applied.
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
	// Fail is called when the node cannot go on, because it cannot apply an entry of the log.
	Fail func(error)
}

// A Group is a Raft instance, together with the state that has been applied on this node.
type Group struct {
	*raft.Raft
	id        raft.ServerID
	log       *raftlog.Store
	fsm       *fsm
	transport *transport

	// open is read-locked by each call that waits for Raft. Raft's shutdown never answers the futures in its queues, so
	// Close takes the write lock to wait for those calls first.
	open   sync.RWMutex
	closed bool
}

// Await makes a request of Raft and waits for the result. It fails at once if the Group is closed.
func (g *Group) Await(request func() raft.Future) error {
	g.open.RLock()
	defer g.open.RUnlock()
	if g.closed {
		return raft.ErrNotLeader
	}
	return request().Error()
}

// Open starts Raft on the log and the snapshots in cfg.Dir.
func Open(cfg Config) (_ *Group, err error) {
	g := &Group{id: raft.ServerID(cfg.Mesh.Self().ID), fsm: newFSM(cfg.Fail)}
	settings := raft.DefaultConfig()
	settings.LocalID = g.id
	settings.HeartbeatTimeout = timeout + 1
	settings.ElectionTimeout = timeout + 1
	// The other two timeouts are a nanosecond longer, so that electIfAlone can lower one to this value.
	settings.LeaderLeaseTimeout = timeout
	settings.BatchApplyCh = true
	settings.MaxAppendEntries = 256
	// Nobody waits for a follower to apply an entry, so followers can hear of commits late.
	settings.CommitTimeout = 250 * time.Millisecond
	settings.SnapshotInterval = 30 * time.Second
	settings.SnapshotThreshold = 16384
	settings.ShutdownOnRemove = false
	settings.NoLegacyTelemetry = true
	// Raft logs each missed heartbeat as an error, so its messages go to the debug level. Package placement logs the
	// consequences that matter.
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
	// Raft saves term 1 before it saves the entry that founds a cluster. After a crash between the two writes, the term
	// must be reset, or Raft would refuse to found the cluster.
	saved, _ := snapshots.List()
	if last, _ := g.log.LastIndex(); last == 0 && len(saved) == 0 {
		if term, _ := g.log.GetUint64([]byte("CurrentTerm")); term == 1 {
			err = g.log.SetUint64([]byte("CurrentTerm"), 0)
		}
	}
	// The cache only needs the entries in flight, each of which may hold hundreds of commands.
	cached, _ := raft.NewLogCache(128, g.log)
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

// Found makes this node the only voter of a new group. It does nothing if the node already has a log.
func (g *Group) Found() error {
	if g.LastIndex() > 0 {
		return nil
	}
	alone := raft.Configuration{Servers: []raft.Server{{ID: g.id, Address: raft.ServerAddress(g.id)}}}
	return errors.Join(g.BootstrapCluster(alone).Error(), g.electIfAlone())
}

// electIfAlone lets a lone voter elect itself without waiting for a heartbeat that cannot come. It relies on Raft
// checking for a leader at once when the heartbeat timeout is lowered.
func (g *Group) electIfAlone() error {
	if !g.Alone() {
		return nil
	}
	settings := g.ReloadableConfig()
	settings.HeartbeatTimeout = timeout
	return g.ReloadConfig(settings)
}

// Servers returns the IDs of the voters, and of the learners, which are catching up in order to vote.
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

// Leads reports whether this node believes that it is the leader.
func (g *Group) Leads() bool { return g.State() == raft.Leader }

// ErrNotLeader is the answer of a node that is asked to do the leader's work and is not the leader.
var ErrNotLeader = NotLeader.Errorf("this node does not lead")

// Submit commits commands as one log entry. Without commands it acts as a barrier: a Read that follows sees everything
// that was committed before.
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

// Read calls look with the state as this node has applied it. It returns a channel that is closed when state.Shared
// next changes.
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

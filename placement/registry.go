// Package placement knows who is in the cluster, and who owns each sandbox. Its
// records go through Raft. Today the cluster is one node.
package placement

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/sandbar-edge/sandbar/internal/disk"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/raftlog"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// The records of the cluster. Treat those that a Registry returns as read-only.
type (
	Record = state.Record
	Fence  = state.Fence
	Head   = state.Head
	Node   = state.Node
	Token  = state.Token
	Policy = state.Policy
)

// Config describes this node.
type Config struct {
	Node Node
	// Address is where peers would reach it.
	Address string
	// Bootstrap allows a new cluster to be founded, if Dir holds none.
	Bootstrap bool
	FS        vfs.FS
	Dir       string
	Guard     *disk.Guard
	Log       *slog.Logger
}

// A Registry is the one client of the one Raft group.
type Registry struct {
	self  Node
	raft  *raft.Raft
	store *raftlog.Store
	fsm   *fsm

	owning  context.Context
	release context.CancelCauseFunc
}

// A lone voter waits for nobody, so its timers only delay its start.
const loneTimeout = 20 * time.Millisecond

// Open starts Raft, and returns once this process owns the node's sandboxes.
func Open(ctx context.Context, cfg Config) (_ *Registry, err error) {
	r := &Registry{self: cfg.Node, fsm: &fsm{state: state.New()}}
	if r.store, err = raftlog.Open(cfg.FS, cfg.FS.PathJoin(cfg.Dir, "log"), cfg.Guard, cfg.Log); err != nil {
		return nil, err
	}
	if err := r.startRaft(cfg); err != nil {
		r.store.Close()
		return nil, err
	}
	r.owning, r.release = context.WithCancelCause(context.Background())
	select {
	case <-r.raft.LeaderCh():
		_, err = r.apply(state.Command{Join: &cfg.Node})
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if err != nil {
		r.Close()
		return nil, fmt.Errorf("join the cluster: %w", err)
	}
	return r, nil
}

func (r *Registry) startRaft(cfg Config) error {
	settings := raft.DefaultConfig()
	settings.LocalID = raft.ServerID(cfg.Node.Name)
	settings.HeartbeatTimeout, settings.ElectionTimeout, settings.LeaderLeaseTimeout = loneTimeout, loneTimeout, loneTimeout
	settings.BatchApplyCh, settings.MaxAppendEntries = true, 512 // commits of many sandboxes share a sync
	settings.Logger = hclog.FromStandardLogger(slog.NewLogLogger(cfg.Log.Handler(), slog.LevelError), &hclog.LoggerOptions{Name: "raft", Level: hclog.Error})

	snapshots, err := raft.NewFileSnapshotStoreWithLogger(cfg.Dir, 2, settings.Logger)
	if err != nil {
		return err
	}
	address, transport := raft.NewInmemTransport(raft.ServerAddress(cfg.Address))
	founded, err := raft.HasExistingState(r.store, r.store, snapshots)
	if err != nil {
		return err
	}
	// Raft saves a term before its first entry, and a crash between the two must
	// not leave a cluster without members.
	if last, _ := r.store.LastIndex(); founded && last == 0 {
		if saved, _ := snapshots.List(); len(saved) == 0 {
			founded, err = false, r.store.SetUint64([]byte("CurrentTerm"), 0)
		}
	}
	if err == nil && !founded {
		if !cfg.Bootstrap {
			return errors.New("the data directory holds no cluster; pass --bootstrap to found one")
		}
		alone := raft.Configuration{Servers: []raft.Server{{ID: settings.LocalID, Address: address}}}
		err = raft.BootstrapCluster(settings, r.store, r.store, snapshots, transport, alone)
	}
	if err != nil {
		return err
	}
	if r.raft, err = raft.NewRaft(settings, r.fsm, r.store, r.store, snapshots, transport); err != nil {
		return err
	}
	if voter := r.raft.GetConfiguration().Configuration().Servers[0].ID; voter != settings.LocalID {
		r.raft.Shutdown().Error()
		return fmt.Errorf("the data directory belongs to node %q; start it with --name %[1]s", voter)
	}
	return nil
}

// Close ends every ownership, and stops Raft.
func (r *Registry) Close() error {
	r.release(sandbox.Unavailable.Errorf("the node is shutting down"))
	return errors.Join(r.raft.Shutdown().Error(), r.store.Close())
}

// Self is this node.
func (r *Registry) Self() Node { return r.self }

// Leader names the node that leads Raft, or is empty.
func (r *Registry) Leader() string {
	_, id := r.raft.LeaderWithID()
	return string(id)
}

// Own returns a context that ends when this node may no longer act for the
// sandbox. Work that writes or reaches the network must run under it.
func (r *Registry) Own(record *Record) (context.Context, error) {
	if record.Owner != r.self.Name {
		return nil, sandbox.StaleOwner.Errorf("sandbox %q belongs to node %q", record.Name, record.Owner)
	}
	return r.owning, nil
}

func (r *Registry) apply(c state.Command) (state.Outcome, error) {
	c.Version, c.At = state.Version, time.Now().UTC().Truncate(time.Millisecond)
	data, err := json.Marshal(c)
	if err != nil {
		return state.Outcome{}, err
	}
	future := r.raft.Apply(data, 0)
	switch err := future.Error(); {
	case errors.Is(err, raft.ErrNotLeader):
		return state.Outcome{}, sandbox.Unavailable.Errorf("the cluster has no leader; try again")
	case err != nil:
		return state.Outcome{}, errors.Join(sandbox.OutcomeUnknown.Errorf("the change may or may not have been recorded; check before repeating it"), err)
	}
	outcome := future.Response().(state.Outcome)
	return outcome, outcome.Err
}

// nonce is 80 random bits, as lower-case letters and digits.
func nonce() string { return strings.ToLower(rand.Text()[:16]) }

func read[T any](r *Registry, look func(*state.State) T) T {
	r.fsm.mu.RLock()
	defer r.fsm.mu.RUnlock()
	return look(r.fsm.state)
}

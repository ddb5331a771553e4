package consensus

import (
	"errors"
	"os"
	"slices"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/sandbar-edge/sandbar/placement/internal/raftlog"
)

// Stopped gives access to the Raft log of a node that is not running, for disaster recovery.
type Stopped struct {
	// Voter says that the log lists this node as a voter. Term and Index belong to the log's last entry.
	Voter       bool
	Term, Index uint64

	cfg       Config
	settings  *raft.Config
	log       *raftlog.Store
	snapshots *raft.FileSnapshotStore
}

// OpenStopped opens the log of the stopped node that has the given ID.
func OpenStopped(cfg Config, id string) (s *Stopped, err error) {
	s = &Stopped{cfg: cfg, settings: raft.DefaultConfig()}
	s.settings.LocalID, s.settings.Logger = raft.ServerID(id), hclog.NewNullLogger()
	if s.snapshots, err = raft.NewFileSnapshotStoreWithLogger(cfg.Dir, keptSnapshots, s.settings.Logger); err != nil {
		return nil, err
	}
	if s.log, err = raftlog.Open(cfg.FS, cfg.FS.PathJoin(cfg.Dir, "log"), cfg.Guard, cfg.Log); err != nil {
		return nil, err
	}
	_, nowhere := raft.NewInmemTransport("")
	members, err := raft.GetConfiguration(new(*s.settings), newFSM(func(error) {}), s.log, s.log, s.snapshots, nowhere)
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.Voter = slices.Contains(members.Servers, s.self())
	if saved, _ := s.snapshots.List(); len(saved) > 0 {
		s.Term = saved[0].Term
		s.Index = saved[0].Index
	}
	var last raft.Log
	if index, _ := s.log.LastIndex(); index > s.Index && s.log.GetLog(index, &last) == nil {
		s.Term = last.Term
		s.Index = index
	}
	return s, nil
}

func (s *Stopped) self() raft.Server {
	return raft.Server{Suffrage: raft.Voter, ID: s.settings.LocalID, Address: raft.ServerAddress(s.settings.LocalID)}
}

// StandAlone commits every entry of the log, and makes the node the only voter.
func (s *Stopped) StandAlone() error {
	_, nowhere := raft.NewInmemTransport("")
	return raft.RecoverCluster(
		s.settings,
		newFSM(func(error) {}),
		s.log,
		s.log,
		s.snapshots,
		nowhere,
		raft.Configuration{Servers: []raft.Server{s.self()}},
	)
}

// Forget removes the log, the votes and the snapshots, as if the node had never been a voter.
func (s *Stopped) Forget() error {
	if err := os.RemoveAll(s.cfg.FS.PathJoin(s.cfg.Dir, "snapshots")); err != nil {
		return err
	}
	return s.log.Clear()
}

// Close closes the log.
func (s *Stopped) Close() error { return s.log.Close() }

// Package storage keeps workspaces and their snapshots as immutable chunks.
//
// It does not know which root is a sandbox's head: Raft does. A workspace makes
// its chunks durable and then hands the new root to its caller to publish.
package storage

import (
	"context"
	"log/slog"
	"math"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sandbar-edge/sandbar/internal/disk"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage/internal/chunks"
	"github.com/sandbar-edge/sandbar/storage/internal/workspace"
)

type (
	// A Workspace is a sandbox's files, held by this node.
	Workspace = workspace.Workspace
	// Options connect a Workspace to its sandbox.
	Options = workspace.Options
	// A Quota bounds a Workspace.
	Quota = workspace.Quota
)

// Config says where storage lives and what keeps its chunks alive.
type Config struct {
	FS    vfs.FS
	Dir   string
	Guard *disk.Guard
	Log   *slog.Logger
	// Roots returns the heads and snapshots in a store, as of a Raft index no
	// earlier than the call.
	Roots func(ctx context.Context, store string) ([]sandbox.Hash, error)
}

// Storage is the chunks of one node.
type Storage struct {
	cfg  Config
	db   *chunks.DB
	stop context.CancelFunc
	done chan struct{}

	sweeping sync.Mutex
	mu       sync.Mutex
	dirty    map[string]bool // stores that may hold garbage; true if it should go soon
}

// Open opens the node's chunks, and starts to sweep them from time to time.
func Open(cfg Config) (*Storage, error) {
	db, err := chunks.Open(cfg.FS, cfg.Dir, cfg.Guard, cfg.Log)
	if err != nil {
		return nil, err
	}
	stores, err := db.Stores()
	if err != nil {
		db.Close()
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	s := &Storage{cfg: cfg, db: db, stop: stop, done: make(chan struct{}), dirty: map[string]bool{}}
	for _, store := range stores { // a crash may have left garbage in any
		s.dirty[store] = false
	}
	go s.sweepLoop(ctx)
	return s, nil
}

// Close stops the sweep and closes the chunks. Close the workspaces first.
func (s *Storage) Close() error {
	s.stop()
	<-s.done
	return s.db.Close()
}

// Workspace opens the workspace whose head is root. A store's name is made of
// lower-case letters and digits.
func (s *Storage) Workspace(store string, root sandbox.Hash, opts Options) (*Workspace, error) {
	return workspace.Open(noting{s.db.Pin(store, root), s, store}, root, opts)
}

// localStore cannot be the name of a sandbox's store.
const localStore = "_node"

// Local opens the one workspace that belongs to the node itself. Its head stays
// out of Raft, so it works without a quorum, and it may use the disk's reserve.
func (s *Storage) Local() (*Workspace, error) {
	root, err := s.db.Head(localStore)
	if err != nil {
		return nil, err
	}
	return workspace.Open(privileged{noting{s.db.Pin(localStore, root), s, localStore}, s.cfg.Guard}, root, Options{
		Quota:   func() Quota { return Quota{Bytes: math.MaxInt64, Entries: math.MaxInt64} },
		Publish: func(root sandbox.Hash) error { return s.db.SetHead(localStore, root) },
	})
}

// Scratch returns a workspace in memory, for a run without a sandbox.
func Scratch() *Workspace {
	const limit = 64 << 20
	w, _ := workspace.Open(&chunks.Memory{Limit: limit}, sandbox.Hash{}, Options{ // an empty root cannot fail to load
		Quota: func() Quota { return Quota{Bytes: math.MaxUint32, Entries: 10_000} },
	})
	return w
}

// noting marks its store for the sweep when a pin that may have made garbage
// ends: a commit's, or a failed upload's.
type noting struct {
	chunks.Handle
	s     *Storage
	store string
}

func (n noting) Another(hold ...sandbox.Hash) chunks.Handle {
	n.Handle = n.Handle.Another(hold...)
	return n
}

func (n noting) Release() {
	n.Handle.Release()
	n.s.mark(n.store, false)
}

// privileged admits writes into the first quarter of the disk's reserve.
type privileged struct {
	chunks.Handle
	guard *disk.Guard
}

func (p privileged) Admit(n int64) error { return p.guard.Admit(n - disk.Reserve/4) }

func (p privileged) Another(hold ...sandbox.Hash) chunks.Handle {
	p.Handle = p.Handle.Another(hold...)
	return p
}

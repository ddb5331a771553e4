// Package storage keeps workspaces and their snapshots as immutable, content-addressed chunks.
//
// A write goes down through these packages, which are under storage/internal:
//
//   - workspace checks the operation, applies it to the current tree, and schedules a commit.
//   - tree represents directories and files as chunks, all reachable from one root hash.
//   - replicas sends the new chunks to other nodes, or through package bucket to S3.
//   - chunks writes them to pack files on this node's disk.
//
// Once the chunks are durable here and on enough replicas, the workspace hands the new root to its caller, who commits
// it through Raft. Storage itself never knows which root is a sandbox's head.
//
// A store is the set of chunks that a sandbox shares with its forks. A sweep is a store's garbage collection, and also
// repairs a replica that lacks chunks. This package schedules the sweeps (sweep.go), and divides the disk among
// namespaces (shares.go).
package storage

import (
	"context"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sandbar-edge/sandbar/internal/disk"
	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage/internal/bucket"
	"github.com/sandbar-edge/sandbar/storage/internal/chunks"
	"github.com/sandbar-edge/sandbar/storage/internal/replicas"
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

// Config says where storage lives, and how it reaches the rest of the cluster.
type Config struct {
	FS      vfs.FS
	Dir     string
	Guard   *disk.Guard
	Log     *slog.Logger
	Mesh    *mesh.Mesh
	Cluster Cluster
	// Bucket, if set, is the URL of the bucket whose stores this node can serve.
	Bucket string
	// MinFree is the space below which the node takes no new sandboxes.
	MinFree int64
}

// A Cluster is what storage needs of the cluster's records.
type Cluster interface {
	replicas.Cluster
	// NamespacesOf returns the namespace of each store that a sandbox uses.
	NamespacesOf(ctx context.Context, stores []string) (map[string]string, error)
}

// CheckBucket refuses a URL that is not valid as Config.Bucket.
func CheckBucket(address string) (err error) {
	if address != "" {
		_, err = bucket.Parse(address)
	}
	return err
}

// Storage is the chunks of one node.
type Storage struct {
	cfg      Config
	db       *chunks.DB
	replicas *replicas.Network
	stop     context.CancelFunc
	tasks    sync.WaitGroup
	shares   diskShares

	round, compacting sync.Mutex // each is held while a round of sweeps, or a compaction, runs

	mu       sync.Mutex
	dirty    map[string]struct{}     // stores that may hold garbage
	urgent   map[string]sweepRequest // stores whose sweep cannot wait for the next round
	running  map[string]bool
	sweeping int // how many goroutines work on urgent
}

// Open opens the node's chunks, serves them to other nodes, and starts to sweep and
// repair them.
func Open(ctx context.Context, cfg Config) (_ *Storage, err error) {
	s := &Storage{cfg: cfg, dirty: map[string]struct{}{}, urgent: map[string]sweepRequest{}, running: map[string]bool{}}
	network := replicas.Config{
		Mesh: cfg.Mesh, Cluster: cfg.Cluster, BucketURL: cfg.Bucket, Log: cfg.Log,
		Admits: s.admitReplica,
		Used:   func(store string) { s.mark(store, sweepRequest{}) },
		Damaged: func(store string) {
			cfg.Log.Warn("found a damaged chunk; the store will be checked and repaired", "store", store)
			s.mark(store, sweepRequest{soon: true, verify: true})
		},
	}
	if cfg.Bucket != "" {
		if network.Bucket, err = bucket.Open(ctx, cfg.Bucket); err != nil {
			return nil, err
		}
	}
	if s.db, err = chunks.Open(cfg.FS, cfg.Dir, cfg.Guard, cfg.Log); err != nil {
		return nil, err
	}
	if err := s.markAll(); err != nil {
		// A crash may have left garbage in any store.
		s.db.Close()
		return nil, err
	}
	network.DB = s.db
	s.replicas = replicas.Start(network)
	ctx, s.stop = context.WithCancel(context.Background())
	s.tasks.Go(func() { s.sweepLoop(ctx) })
	s.tasks.Go(func() { s.keepCensus(ctx) })
	return s, nil
}

// Abandon fails every operation that waits for another node, now and in the future.
func (s *Storage) Abandon() { s.replicas.Close() }

// Close stops the sweep and closes the chunks. Close the workspaces first.
func (s *Storage) Close() error {
	s.stop()
	s.replicas.Flush()
	s.tasks.Wait()
	return s.db.Close()
}

// Full reports whether the disk is so short of space that sandboxes should go to another node. Closed reports whether
// the node must refuse new sandboxes.
func (s *Storage) Full() bool   { return s.cfg.Guard.Free() < max(lowDisk, s.cfg.MinFree) }
func (s *Storage) Closed() bool { return s.cfg.Guard.Free() < s.cfg.MinFree }

// A Head says where a sandbox's committed files are.
type Head struct {
	Namespace string
	// Store is made of lower-case letters and digits.
	Store    string
	Replicas sandbox.Replicas
	Root     sandbox.Hash
}

// Workspace opens a sandbox's files. This node need not have any of their chunks yet. The workspace calls commit,
// instead of opts.Publish, once a new root's chunks are on enough replicas.
func (s *Storage) Workspace(head Head, commit replicas.Commit, opts Options) (*Workspace, error) {
	link, handle, err := s.replicas.Link(head.Namespace, head.Store, head.Replicas, head.Root)
	if err != nil {
		return nil, err
	}
	opts.Writable = link.Writable
	opts.Closed = link.ReportLagging
	opts.Publish = func(root sandbox.Hash) error { return link.Publish(root, commit) }
	return workspace.Open(shareHandle{handle, s, head.Namespace}, head.Root, opts)
}

// Temporary opens an empty workspace that is never committed. All its chunks, including overwritten ones, stay on this
// node until it is closed, so it refuses writes once it has stored limit bytes.
func (s *Storage) Temporary(namespace string, limit int64, opts Options) *Workspace {
	written := new(atomic.Int64)
	wrote := func(n int64) {
		written.Add(n)
		s.shares.temporary.Add(namespace, n)
	}
	opts.Closed = func() {
		s.shares.temporary.Add(namespace, -written.Swap(0))
		s.mark(temporaryStore, sweepRequest{})
	}
	room := func() int64 { return limit - written.Load() }
	handle := limitedHandle{shareHandle{s.db.Pin(temporaryStore), s, namespace}, room, wrote}
	// An empty root cannot fail to load.
	w, _ := workspace.Open(handle, sandbox.Hash{}, opts)
	return w
}

// A limitedHandle bounds the bytes that are written through it and through the handles that Another makes from it.
type limitedHandle struct {
	chunks.Handle
	room  func() int64
	wrote func(n int64)
}

func (l limitedHandle) Put(c chunks.Chunk) (sandbox.Hash, error) {
	l.wrote(int64(len(c.Data) + len(c.Refs)*len(sandbox.Hash{})))
	return l.Handle.Put(c)
}

func (l limitedHandle) Admit(n int64) error {
	if n > l.room() {
		return sandbox.QuotaExceeded.Errorf("too much has been written to temporary files")
	}
	return l.Handle.Admit(n)
}

func (l limitedHandle) Another(hold ...sandbox.Hash) chunks.Handle {
	return limitedHandle{l.Handle.Another(hold...), l.room, l.wrote}
}

// The names of the node's own stores start with an underscore, so no sandbox's store can have them.
const localStore, temporaryStore = replicas.LocalStore, "_temporary"

// Local opens the workspace that belongs to the node itself, which holds the audit log. Its head is kept outside Raft,
// so it works without a quorum. It may use part of the disk's reserve.
func (s *Storage) Local() (*Workspace, error) {
	root, err := s.db.Head(localStore)
	if err != nil {
		return nil, err
	}
	return workspace.Open(localHandle{s.db.Pin(localStore, root), s}, root, Options{
		Quota:   func() Quota { return Quota{Bytes: math.MaxInt64, Entries: math.MaxInt64} },
		Publish: func(root sandbox.Hash) error { return s.db.SetHead(localStore, root) },
	})
}

// Scratch returns a workspace in memory, for a run without a sandbox.
func Scratch() *Workspace {
	const limit = 64 << 20
	// An empty root cannot fail to load.
	w, _ := workspace.Open(&chunks.Memory{Limit: limit}, sandbox.Hash{}, Options{
		Quota: func() Quota { return Quota{Bytes: math.MaxUint32, Entries: 10_000} },
	})
	return w
}

// OpenBaseSnapshot returns the files of a guest that belongs to no sandbox yet. They start as what WriteBaseSnapshot
// wrote to the named file, or empty if the name is "". The guest's changes stay in memory.
func OpenBaseSnapshot(file string) (sandbox.Tree, error) {
	// Such a guest runs only Sandbar's own commands, which write little.
	const limit = 256 << 20
	memory := &chunks.Memory{Limit: limit}
	opts := Options{Quota: func() Quota { return Quota{Bytes: math.MaxInt64, Entries: math.MaxInt64} }}
	if file == "" {
		return workspace.Open(memory, sandbox.Hash{}, opts)
	}
	handle, root, err := chunks.OpenFile(file, memory)
	if err != nil {
		return nil, err
	}
	return workspace.Open(handle, root, opts)
}

// A localHandle admits writes into the first quarter of the disk's reserve. When it is released, it marks the local
// store for a sweep.
type localHandle struct {
	chunks.Handle
	s *Storage
}

func (l localHandle) Admit(n int64) error { return l.s.cfg.Guard.Admit(n - disk.Reserve/4) }

func (l localHandle) Another(hold ...sandbox.Hash) chunks.Handle {
	return localHandle{l.Handle.Another(hold...), l.s}
}

func (l localHandle) Release() {
	l.Handle.Release()
	l.s.mark(localStore, sweepRequest{})
}

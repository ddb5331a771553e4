// Package storage keeps workspaces and their snapshots as immutable chunks.
//
// It does not know which root is a sandbox's head: Raft does. A workspace makes
// its chunks durable, here and on replicas, and then hands the new root to its caller to publish.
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

// CheckBucket refuses a URL that Config cannot have.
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

	round, compacting sync.Mutex // each is held while one goes on

	mu       sync.Mutex
	dirty    map[string]struct{} // stores that may hold garbage
	due      map[string]due      // those that cannot wait for the next round
	running  map[string]bool
	sweeping int // goroutines that work on due
}

// Open opens the node's chunks, serves them to other nodes, and starts to sweep and
// repair them.
func Open(ctx context.Context, cfg Config) (_ *Storage, err error) {
	s := &Storage{cfg: cfg, dirty: map[string]struct{}{}, due: map[string]due{}, running: map[string]bool{}}
	network := replicas.Config{
		Mesh: cfg.Mesh, Cluster: cfg.Cluster, BucketURL: cfg.Bucket, Log: cfg.Log,
		Takes: s.takeReplica,
		Used:  func(store string) { s.mark(store, due{}) },
		Damaged: func(store string) {
			cfg.Log.Warn("found a damaged chunk; the store will be checked and repaired", "store", store)
			s.mark(store, due{soon: true, verify: true})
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
	if err := s.markAll(); err != nil { // a crash may have left garbage in any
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

// Abandon fails whatever waits for another node, now and from now on.
func (s *Storage) Abandon() { s.replicas.Close() }

// Close stops the sweep and closes the chunks. Close the workspaces first.
func (s *Storage) Close() error {
	s.stop()
	s.replicas.Flush()
	s.tasks.Wait()
	return s.db.Close()
}

// Full reports whether sandboxes had better go to another node, and Closed whether new ones must.
func (s *Storage) Full() bool   { return s.cfg.Guard.Free() < max(lowDisk, s.cfg.MinFree) }
func (s *Storage) Closed() bool { return s.cfg.Guard.Free() < s.cfg.MinFree }

// A Head is a sandbox's committed files.
type Head struct {
	Namespace string
	// Store is made of lower-case letters and digits.
	Store    string
	Replicas sandbox.Replicas
	Root     sandbox.Hash
}

// Workspace opens a sandbox's files, of which this node need have none. It calls commit,
// in place of opts.Publish, once a new root's chunks are on enough replicas.
func (s *Storage) Workspace(head Head, commit replicas.Commit, opts Options) (*Workspace, error) {
	link, handle, err := s.replicas.Link(head.Namespace, head.Store, head.Replicas, head.Root)
	if err != nil {
		return nil, err
	}
	opts.Writable = link.Writable
	opts.Closed = link.Settle
	opts.Publish = func(root sandbox.Hash) error { return link.Publish(root, commit) }
	return workspace.Open(shared{handle, s, head.Namespace}, head.Root, opts)
}

// Temporary opens an empty workspace that is never committed. Its chunks stay on this node until it is closed,
// those that were overwritten too, so it takes no more once it has stored limit bytes.
func (s *Storage) Temporary(namespace string, limit int64, opts Options) *Workspace {
	written := new(atomic.Int64)
	wrote := func(n int64) {
		written.Add(n)
		s.shares.temporary.Add(namespace, n)
	}
	opts.Closed = func() {
		s.shares.temporary.Add(namespace, -written.Swap(0))
		s.mark(temporaryStore, due{})
	}
	room := func() int64 { return limit - written.Load() }
	handle := limited{shared{s.db.Pin(temporaryStore), s, namespace}, room, wrote}
	w, _ := workspace.Open(handle, sandbox.Hash{}, opts) // an empty root cannot fail to load
	return w
}

// A limited handle shares its room with those that are made from it.
type limited struct {
	chunks.Handle
	room  func() int64
	wrote func(n int64)
}

func (l limited) Put(c chunks.Chunk) (sandbox.Hash, error) {
	l.wrote(int64(len(c.Data) + len(c.Refs)*len(sandbox.Hash{})))
	return l.Handle.Put(c)
}

func (l limited) Admit(n int64) error {
	if n > l.room() {
		return sandbox.QuotaExceeded.Errorf("too much has been written to temporary files")
	}
	return l.Handle.Admit(n)
}

func (l limited) Another(hold ...sandbox.Hash) chunks.Handle {
	return limited{l.Handle.Another(hold...), l.room, l.wrote}
}

// Neither of the node's own stores can be the name of a sandbox's.
const localStore, temporaryStore = replicas.LocalStore, "_temporary"

// Local opens the one workspace that belongs to the node itself. Its head stays
// out of Raft, so it works without a quorum, and it may use the disk's reserve.
func (s *Storage) Local() (*Workspace, error) {
	root, err := s.db.Head(localStore)
	if err != nil {
		return nil, err
	}
	return workspace.Open(local{s.db.Pin(localStore, root), s}, root, Options{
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

// Seed returns the files of a guest that has no sandbox yet: those that WriteSeed wrote to a file, or
// none if its name is empty. What the guest changes stays in memory.
func Seed(file string) (sandbox.Tree, error) {
	const limit = 256 << 20 // such a guest runs only Sandbar's own commands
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

// A local handle admits writes into the first quarter of the disk's reserve, and marks
// its store for the sweep when it ends.
type local struct {
	chunks.Handle
	s *Storage
}

func (l local) Admit(n int64) error { return l.s.cfg.Guard.Admit(n - disk.Reserve/4) }

func (l local) Another(hold ...sandbox.Hash) chunks.Handle {
	return local{l.Handle.Another(hold...), l.s}
}

func (l local) Release() {
	l.Handle.Release()
	l.s.mark(localStore, due{})
}

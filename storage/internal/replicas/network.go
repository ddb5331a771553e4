// Package replicas moves chunks between this node and the other nodes that keep a store, or the store's bucket.
//
// Each open workspace has a Link. A chunk that is put through one of the Link's handles goes to the local disk and into
// the Link's outbox, from where a pipe pushes it to each replica. Link.Publish waits until the chunks are on enough
// replicas, and then commits the root. A read that misses locally fetches the chunk from a replica, and Sweep brings a
// replica that fell behind up to date.
//
// The package keeps one rule: every chunk that a head reaches is on enough of the store's replicas. Ordering commits
// and fencing stale owners is left to Raft.
package replicas

import (
	"context"
	"log/slog"
	"maps"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage/internal/bucket"
	"github.com/sandbar-edge/sandbar/storage/internal/chunks"
)

// A Cluster knows the stores' records, and the nodes.
type Cluster interface {
	// Survey returns a store's record, which reflects every command that was sent before the call.
	Survey(ctx context.Context, store string) (sandbox.Survey, error)
	// ReplaceDownReplicas returns a store's replicas, after replacing any that keep a commit waiting.
	ReplaceDownReplicas(ctx context.Context, store string) (sandbox.Replicas, error)
	// ReportBehind records that a replica has missed chunks of some stores.
	ReportBehind(ctx context.Context, node string, stores []string) error
	// PendingSweeps returns stores that this node must sweep, and ReportSwept records that it has swept one.
	PendingSweeps(ctx context.Context) ([]string, error)
	ReportSwept(ctx context.Context, store string, asOf uint64, bucket bool) error
	Peer(id string) (region string, live bool, roundTrip time.Duration)
}

// Config is what a Network needs.
type Config struct {
	DB      *chunks.DB
	Mesh    *mesh.Mesh
	Cluster Cluster
	// Admits reports whether a namespace may have n more bytes of this node's disk.
	Admits func(namespace string, n int64) bool
	// Bucket is the open bucket at BucketURL, or nil.
	Bucket    *bucket.Bucket
	BucketURL string
	Log       *slog.Logger
	// Used is called when a store may hold garbage, and Damaged when a store holds a bad chunk.
	Used, Damaged func(store string)
}

// A Network is this node's end of replication.
type Network struct {
	Config
	self  string
	ctx   context.Context
	stop  context.CancelFunc
	tasks sync.WaitGroup
	// unsynced counts the bytes in every outbox.
	unsynced atomic.Int64
	// repairs is a semaphore that bounds the background fetches.
	repairs chan struct{}

	mu     sync.Mutex
	pipes  map[pipeKey]*pipe
	missed map[string]map[string]bool // by node, the stores of which it missed chunks; not yet reported
}

// Start returns a Network that serves the other nodes.
func Start(cfg Config) *Network {
	n := &Network{
		Config:  cfg,
		self:    cfg.Mesh.Self().ID,
		repairs: make(chan struct{}, 2),
		pipes:   map[pipeKey]*pipe{},
		missed:  map[string]map[string]bool{},
	}
	n.ctx, n.stop = context.WithCancel(context.Background())
	cfg.Mesh.Handle(pushService, n.servePush)
	cfg.Mesh.Handle(fetchService, n.serveFetch)
	cfg.Mesh.Handle(pinsService, n.servePins)
	n.tasks.Go(func() { sandbox.Every(n.ctx, 250*time.Millisecond, func() { n.reportMissed(n.ctx) }) })
	return n
}

// Flush closes the Network. It first gives the chunks in flight a moment to reach the slowest replicas, and afterwards
// reports the replicas that missed some.
func (n *Network) Flush() {
	ctx, cancel := context.WithTimeout(n.ctx, time.Second)
	defer cancel()
	for ctx.Err() == nil && n.pushing() {
		time.Sleep(5 * time.Millisecond)
	}
	n.Close()
	ctx, cancel = context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	n.reportMissed(ctx)
}

// Close fails every operation that waits for another node.
func (n *Network) Close() {
	n.mu.Lock()
	n.stop()
	n.mu.Unlock()
	for _, service := range []string{pushService, fetchService, pinsService} {
		n.Mesh.StopHandling(service)
	}
	n.tasks.Wait()
}

// spawn starts a task, unless the network is closed.
func (n *Network) spawn(task func()) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.ctx.Err() == nil {
		n.tasks.Go(task)
	}
	return n.ctx.Err() == nil
}

func (n *Network) noteMissed(node string, stores ...string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.missed[node] == nil {
		n.missed[node] = map[string]bool{}
	}
	for _, store := range stores {
		n.missed[node][store] = true
	}
}

func (n *Network) reportMissed(ctx context.Context) {
	n.mu.Lock()
	missed := n.missed
	n.missed = map[string]map[string]bool{}
	n.mu.Unlock()
	for node, set := range missed {
		if stores := slices.Collect(maps.Keys(set)); n.Cluster.ReportBehind(ctx, node, stores) != nil {
			n.noteMissed(node, stores...)
		}
	}
}

func (n *Network) live(id string) bool {
	_, live, _ := n.Cluster.Peer(id)
	return live
}

func (n *Network) region(id string) string {
	region, _, _ := n.Cluster.Peer(id)
	return region
}

// storeName is the form of a store's name. Checking it keeps a name from another node from escaping the directory.
var storeName = regexp.MustCompile(`^[a-z0-9]{1,64}$`)

// LocalStore is the name of the node's own store. No sandbox's store can have this name.
const LocalStore = "_node"

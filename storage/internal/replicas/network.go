// Package replicas moves chunks between this node and the others that keep a store,
// or its bucket.
//
// Its one rule is that every chunk that a head reaches is on enough of the store's
// replicas. It orders nothing and fences nothing: Raft does.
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
	// Survey returns a store as it is after every command sent before the call.
	Survey(ctx context.Context, store string) (sandbox.Survey, error)
	// Mend returns a store's replicas, after replacing any that keep a commit waiting.
	Mend(ctx context.Context, store string) (sandbox.Replicas, error)
	// Behind records that a replica has missed chunks of some stores.
	Behind(ctx context.Context, node string, stores []string) error
	// Chores returns stores that this node must sweep, and Swept says that it has.
	Chores(ctx context.Context) ([]string, error)
	Swept(ctx context.Context, store string, asOf uint64, bucket bool) error
	Peer(id string) (region string, live bool, roundTrip time.Duration)
}

// Config is what a Network needs.
type Config struct {
	DB      *chunks.DB
	Mesh    *mesh.Mesh
	Cluster Cluster
	// Takes reports whether a namespace may have n more bytes of this node's disk.
	Takes func(namespace string, n int64) bool
	// Bucket is the one at BucketURL, or nil.
	Bucket    *bucket.Bucket
	BucketURL string
	Log       *slog.Logger
	// Used hears that a store may hold garbage, and Damaged that it holds a bad chunk.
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
	// repairs bounds the fetches that nobody waits for.
	repairs chan struct{}

	mu     sync.Mutex
	pipes  map[pipeKey]*pipe
	missed map[string]map[string]bool // by node and store; not yet reported
}

// Start serves the other nodes.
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

// Flush gives the third copies that are on their way a moment to arrive, and reports
// those that do not.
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

// Close fails whatever waits for another node.
func (n *Network) Close() {
	n.mu.Lock()
	n.stop()
	n.mu.Unlock()
	for _, service := range []string{pushService, fetchService, pinsService} {
		n.Mesh.Handle(service, nil)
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
		if stores := slices.Collect(maps.Keys(set)); n.Cluster.Behind(ctx, node, stores) != nil {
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

// storeName keeps a name from another node out of other directories.
var storeName = regexp.MustCompile(`^[a-z0-9]{1,64}$`)

// LocalStore is the node's own, and cannot be the name of a sandbox's.
const LocalStore = "_node"

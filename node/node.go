// Package node wires a Sandbar node together.
package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sandbar-edge/sandbar/internal/cgroup"
	"github.com/sandbar-edge/sandbar/internal/disk"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates"
	"github.com/sandbar-edge/sandbar/node/internal/host"
	"github.com/sandbar-edge/sandbar/node/internal/languages"
	"github.com/sandbar-edge/sandbar/placement"
	"github.com/sandbar-edge/sandbar/storage"
	"github.com/sandbar-edge/sandbar/vms"
)

// foundAfter is how long a node listens for a cluster that already knows it, before it founds a new cluster. The
// members of a cluster call a lost node about once a second.
const foundAfter = 2500 * time.Millisecond

var (
	// ErrRetired is the Err of a node that an operator has just removed from its cluster.
	ErrRetired = errors.New("the node was removed from its cluster")
	// ErrRemoved is part of the Err of a removed node that is started again.
	ErrRemoved = placement.ErrRemoved
)

// A Node is running until it is closed.
type Node struct {
	address     net.Addr
	jail        string
	memoryLimit int64
	vms         *vms.Pool
	registry    *placement.Registry
	storage     *storage.Storage
	ended       context.Context
	end         context.CancelCauseFunc
	closers     []func() error // Close calls these in reverse order.
}

// Start returns once the node answers on its API. Runs without a sandbox work from then
// on, and everything else once it is Ready.
func Start(ctx context.Context, cfg Config) (_ *Node, err error) {
	cfg.FS = cmp.Or(cfg.FS, vfs.Default)
	p, err := cfg.read()
	if err != nil {
		return nil, err
	}
	n := &Node{}
	n.ended, n.end = context.WithCancelCause(context.Background())
	defer func() {
		if err != nil {
			n.Close()
		}
	}()
	lock, err := lockData(cfg.FS, cfg.DataDir)
	if err != nil {
		return nil, err
	}
	n.onClose(lock.Close)
	socket, err := n.listen(cfg.Listen)
	if err != nil {
		return nil, err
	}
	p.api = socket.Addr().(*net.TCPAddr)
	guard := disk.NewGuard(cfg.FS, cfg.DataDir)
	cfg.MemoryLimit = cmp.Or(cfg.MemoryLimit, host.DefaultMemoryLimit())
	n.memoryLimit = cfg.MemoryLimit
	// VMs come before workers, since the node can make room for guests in its cgroup only while it is alone there.
	if err := n.openVMs(ctx, cfg, guard); err != nil {
		return nil, err
	}
	pool, err := n.startWorkers(cfg)
	if err != nil {
		return nil, err
	}
	if err := n.openCluster(ctx, cfg, guard); err != nil {
		return nil, err
	}
	s, err := n.openServices(cfg, p, pool)
	if err != nil {
		return nil, err
	}
	n.measure(s, pool, guard, p.certs)
	n.serve(cfg, p, socket, s)
	return n, nil
}

func (n *Node) listen(address string) (net.Listener, error) {
	socket, err := net.Listen("tcp", address)
	if errors.Is(err, os.ErrPermission) {
		const format = "%w; a port below 1024 needs CAP_NET_BIND_SERVICE, so grant that or choose another with --listen"
		return nil, fmt.Errorf(format, err)
	}
	if err != nil {
		return nil, fmt.Errorf("%w; stop what has the port, or choose another address with --listen", err)
	}
	n.address = socket.Addr()
	n.onClose(func() error {
		socket.Close()
		return nil
	})
	return socket, nil
}

func (n *Node) openVMs(ctx context.Context, cfg Config, guard *disk.Guard) (err error) {
	n.vms, err = vms.Open(ctx, vms.Config{
		Driver:           cmp.Or(cfg.VMDriver, "auto"),
		Agent:            cfg.GuestAgent,
		Dir:              filepath.Join(cfg.DataDir, "vms"),
		MemoryLimit:      cfg.MemoryLimit,
		Warm:             cfg.WarmVMs,
		Preloaded:        languages.Preloaded(),
		OpenBaseSnapshot: storage.OpenBaseSnapshot,
		DiskFree:         guard.Free,
		Log:              cfg.Log,
	})
	if err != nil {
		return err
	}
	n.onClose(n.vms.Close)
	return nil
}

func (n *Node) startWorkers(cfg Config) (*isolates.Pool, error) {
	partsDir, _ := disk.Parts() // Without that directory, the workers only lack Pyodide.
	pool, err := isolates.Start(isolates.Config{
		Pyodide:     partsDir,
		AllowNoJail: cfg.AllowNoJail,
		Cgroup:      cgroup.NameFor(filepath.Join(cfg.DataDir, "workers")),
		Log:         cfg.Log,
	})
	if errors.Is(err, isolates.ErrNoJail) {
		return nil, fmt.Errorf("%w; allow seccomp, or pass --insecure-no-jail to run code unconfined", err)
	}
	if err != nil {
		return nil, err
	}
	n.jail = pool.Jail()
	n.onClose(func() error {
		pool.Close()
		return nil
	})
	return pool, nil
}

// prepareChunks creates the directory of chunks for a new node, and refuses a node that has records but no chunks.
func prepareChunks(fs vfs.FS, records, chunks string) error {
	if _, err := fs.Stat(records); err != nil {
		return disk.MkdirAll(fs, chunks)
	}
	if _, err := fs.Stat(chunks); err != nil {
		return fmt.Errorf("the data directory has lost its chunks (%w), and the cluster would count on them; "+
			"empty it to join as a new node", err)
	}
	return nil
}

// openCluster opens the node's records and chunks. The node joins the cluster only once both are open, so a node that
// cannot start leaves no trace there.
func (n *Node) openCluster(ctx context.Context, cfg Config, guard *disk.Guard) (err error) {
	records := cfg.FS.PathJoin(cfg.DataDir, recordsDir)
	chunks := cfg.FS.PathJoin(cfg.DataDir, chunksDir)
	if err := prepareChunks(cfg.FS, records, chunks); err != nil {
		return err
	}
	p, err := cfg.peering()
	if err != nil {
		return err
	}
	settings := placement.Config{
		Node: placement.Node{
			Name:         cfg.Name,
			Region:       cfg.Region,
			Jurisdiction: cfg.Jurisdiction,
			Address:      p.address,
			APIPort:      uint16(n.address.(*net.TCPAddr).Port),
			Capabilities: append([]string{sandbox.RunsIsolates}, n.vms.Capabilities()...),
			Bucket:       cfg.Bucket,
			ProcessLock:  processLockOf(cfg.FS, cfg.DataDir),
		},
		Keys:         p.keys,
		Conn:         p.conn,
		Join:         cfg.Join,
		Bootstrap:    cfg.Bootstrap,
		ReplaceAfter: cmp.Or(cfg.ReplaceAfter, 5*time.Minute),
		MemoryLimit:  cfg.MemoryLimit,
		FS:           cfg.FS,
		Dir:          records,
		Guard:        guard,
		Log:          cfg.Log,
	}
	if cfg.ClusterKey != "" && !cfg.FoundAtOnce {
		settings.FoundAfter = foundAfter
	}
	if n.registry, err = placement.Open(settings); err != nil {
		return err
	}
	n.onClose(n.registry.Close)
	n.storage, err = storage.Open(ctx, storage.Config{
		FS:      cfg.FS,
		Dir:     chunks,
		Guard:   guard,
		Log:     cfg.Log,
		Mesh:    n.registry.Members.Mesh(),
		Cluster: n.registry.Stores,
		Bucket:  cfg.Bucket,
		MinFree: cmp.Or(cfg.MinFreeDiskMB<<20, min(guard.Size()/20, 2<<30)),
	})
	if err != nil {
		return err
	}
	n.onClose(n.storage.Close)
	context.AfterFunc(n.registry.Context(), func() {
		n.end(context.Cause(n.registry.Context()))
		n.storage.Abandon()
	})
	return nil
}

func (n *Node) onClose(closer func() error) { n.closers = append(n.closers, closer) }

// Ready returns once the node can serve sandboxes, or has found that it never will.
func (n *Node) Ready(ctx context.Context) error { return n.registry.Lease.Ready(ctx) }

// Done is closed when the node can no longer be part of its cluster, and should be closed.
// Err says why.
func (n *Node) Done() <-chan struct{} { return n.ended.Done() }
func (n *Node) Err() error            { return context.Cause(n.ended) }

// Addr is where the API listens.
func (n *Node) Addr() net.Addr { return n.address }

// Registry is the node's part in its cluster.
func (n *Node) Registry() *placement.Registry { return n.registry }

// Jail names how workers are confined: namespaces, landlock, seccomp or none.
func (n *Node) Jail() string { return n.jail }

// VMDriver names what runs the node's guests. If nothing does, the error says why.
func (n *Node) VMDriver() (string, error) { return n.vms.Driver() }

// Close finishes or cancels requests, commits every file, hands the node's sandboxes and
// leadership to other nodes, and ends the workers.
func (n *Node) Close() (err error) {
	for _, closer := range slices.Backward(n.closers) {
		err = errors.Join(err, closer())
	}
	n.closers = nil
	return err
}

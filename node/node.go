// Package node wires a Sandbar node together.
package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sandbar-edge/sandbar/internal/cgroup"
	"github.com/sandbar-edge/sandbar/internal/disk"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates"
	"github.com/sandbar-edge/sandbar/node/internal/audit"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/e2b"
	"github.com/sandbar-edge/sandbar/node/internal/gate"
	"github.com/sandbar-edge/sandbar/node/internal/host"
	"github.com/sandbar-edge/sandbar/node/internal/languages"
	"github.com/sandbar-edge/sandbar/node/internal/mcp"
	"github.com/sandbar-edge/sandbar/node/internal/metrics"
	"github.com/sandbar-edge/sandbar/node/internal/preview"
	"github.com/sandbar-edge/sandbar/node/internal/rest"
	"github.com/sandbar-edge/sandbar/node/internal/service"
	"github.com/sandbar-edge/sandbar/node/internal/usage"
	"github.com/sandbar-edge/sandbar/placement"
	"github.com/sandbar-edge/sandbar/storage"
	"github.com/sandbar-edge/sandbar/vms"
)

const (
	// shutdownGrace lets requests in progress finish before they are cancelled.
	shutdownGrace = 5 * time.Second
	// shutdownLimit is when a shutdown stops waiting for other nodes.
	shutdownLimit = 25 * time.Second
	// saveLimit is when it stops saving VMs.
	saveLimit = 10 * time.Minute
	// foundAfter is how long a node that would found a cluster first listens for one that
	// knows it. Its members call a lost node about once a second.
	foundAfter = 2500 * time.Millisecond
)

var (
	// ErrRetired is the Err of a node that an operator has just removed from its cluster.
	ErrRetired = errors.New("the node was removed from its cluster")
	// ErrRemoved is part of the Err of one that starts again afterwards.
	ErrRemoved = placement.ErrRemoved
)

// A Node is running until it is closed.
type Node struct {
	address  net.Addr
	jail     string
	vms      *vms.Pool
	registry *placement.Registry
	storage  *storage.Storage
	ended    context.Context
	end      context.CancelCauseFunc
	closers  []func() error // in order of starting
}

// Start returns once the node answers on its API. Runs without a sandbox work from then
// on, and everything else once it is Ready.
func Start(ctx context.Context, cfg Config) (_ *Node, err error) {
	if err := cfg.check(); err != nil {
		return nil, err
	}
	if cfg.fs == nil {
		cfg.fs = vfs.Default
	}
	n := &Node{}
	n.ended, n.end = context.WithCancelCause(context.Background())
	defer func() {
		if err != nil {
			n.Close()
		}
	}()
	lock, err := lockData(cfg.fs, cfg.DataDir)
	if err != nil {
		return nil, err
	}
	n.onClose(lock.Close)
	listener, err := net.Listen("tcp", cfg.Listen)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with --listen", err)
	}
	n.address = listener.Addr()
	n.onClose(func() error { listener.Close(); return nil })

	links, err := preview.NewLinks(cfg.PreviewDomain, n.address.(*net.TCPAddr).Port, cfg.AdminToken)
	if err != nil {
		return nil, err
	}

	origins, err := rest.ParseOrigins(cfg.AllowOrigins)
	if err != nil {
		return nil, err
	}

	outside, err := cfg.gate(n.address.(*net.TCPAddr))
	if err != nil {
		return nil, err
	}

	table, err := languages.Load(cfg.Languages)
	if err != nil {
		return nil, err
	}

	// Before any worker, since the node can make room for guests in its cgroup only while it is alone there.
	guard := disk.NewGuard(cfg.fs, cfg.DataDir)
	cfg.MemoryLimit = cmp.Or(cfg.MemoryLimit, host.DefaultMemoryLimit())
	n.vms, err = vms.Open(ctx, vms.Config{
		Driver: cmp.Or(cfg.VMDriver, "auto"), Agent: cfg.agent, Dir: filepath.Join(cfg.DataDir, "vms"),
		MemoryLimit: cfg.MemoryLimit, Warm: cfg.WarmVMs, Preloaded: languages.Preloaded(), DiskFree: guard.Free, Log: cfg.Log,
	})
	if err != nil {
		return nil, err
	}
	n.onClose(n.vms.Close)
	pool, err := isolates.Start(isolates.Config{AllowNoJail: cfg.AllowNoJail, Cgroup: cgroup.NameFor(filepath.Join(cfg.DataDir, "workers")), Log: cfg.Log})
	if errors.Is(err, isolates.ErrNoJail) {
		return nil, fmt.Errorf("%w; allow seccomp, or pass --insecure-no-jail to run code unconfined", err)
	} else if err != nil {
		return nil, err
	}
	n.jail = pool.Jail()
	n.onClose(func() error { pool.Close(); return nil })

	if err := n.openCluster(ctx, cfg, guard); err != nil {
		return nil, err
	}
	s, err := n.openService(cfg)
	if err != nil {
		return nil, err
	}
	outside.Registry, s.Languages = n.registry, table
	if s.Gate, err = gate.Open(outside); err != nil {
		return nil, err
	}
	n.onClose(s.Gate.Close)
	sandboxes := host.New(host.Config{
		Registry: n.registry, Storage: n.storage, Isolates: pool, VMs: n.vms, Gate: s.Gate.Gate, Languages: table, Log: cfg.Log, MemoryLimit: cfg.MemoryLimit,
		Rouse: s.Rouse, Execute: s.Execute, Spent: s.Spent, Overdrawn: s.Overdrawn, Record: s.Record, Automatic: s.Automatic,
	})
	s.Metrics.Gauge("sandboxes_awake", "Sandboxes that are not asleep.", func() int64 { return int64(sandboxes.Awake()) })
	s.Metrics.Gauge("workers", "Worker processes that serve a namespace.", func() int64 { return int64(len(pool.Workers())) })
	s.Metrics.Gauge("vms", "Guests that are running, warm ones included.", func() int64 { return int64(n.vms.Guests()) })
	s.Metrics.Gauge("vms_warm", "Guests that wait for a sandbox.", func() int64 { return int64(n.vms.Warm()) })
	s.Metrics.Gauge("vm_boot_milliseconds", "How long the last cold boot, for a seed, took up to the end of its first command.", n.vms.LastBoot)
	s.Metrics.Gauge("memory_bytes", "Private memory of the node, those workers and the guests.", sandboxes.MemoryUsed)
	s.Metrics.Gauge("disk_free_bytes", "Disk space left for users' writes.", guard.Free)
	s.Metrics.Counter("lease_lapses_total", "Times that the node's lease lapsed or was revoked.", n.registry.Lapses)
	s.Metrics.Gauge("terminal_viewers", "Connections to terminal sessions through this node.", s.Viewers)
	s.Metrics.Gauge("terminal_streams", "Streams of output that those share.", s.Relays)
	n.serve(listener, s, sandboxes, links, origins)
	return n, nil
}

func lockData(fs vfs.FS, dir string) (io.Closer, error) {
	if err := disk.MkdirAll(fs, dir); err != nil {
		return nil, fmt.Errorf("make the data directory: %w", err)
	}
	lock, err := fs.Lock(fs.PathJoin(dir, "lock"))
	if err != nil {
		return nil, fmt.Errorf("lock the data directory %s, which another node may be using: %w", dir, err)
	}
	return lock, nil
}

// openCluster opens the node's records and chunks. It joins the cluster only once both are
// open, so a node that cannot start leaves no trace there.
func (n *Node) openCluster(ctx context.Context, cfg Config, guard *disk.Guard) (err error) {
	records, chunks := cfg.fs.PathJoin(cfg.DataDir, "raft"), cfg.fs.PathJoin(cfg.DataDir, "chunks")
	if _, noRecords := cfg.fs.Stat(records); noRecords != nil {
		err = disk.MkdirAll(cfg.fs, chunks)
	} else if _, noChunks := cfg.fs.Stat(chunks); noChunks != nil {
		err = fmt.Errorf("the data directory has lost its chunks (%w), and the cluster would count on them; empty it to join as a new node", noChunks)
	}
	if err != nil {
		return err
	}
	p, err := cfg.peering()
	if err != nil {
		return err
	}
	settings := placement.Config{
		Node: placement.Node{Name: cfg.Name, Region: cfg.Region, Jurisdiction: cfg.Jurisdiction, Address: p.address, APIPort: uint16(n.address.(*net.TCPAddr).Port), Capabilities: append([]string{sandbox.RunsIsolates}, n.vms.Capabilities()...), Bucket: cfg.Bucket},
		Keys: p.keys, Conn: p.conn, Join: cfg.Join, Bootstrap: cfg.Bootstrap, ReplaceAfter: cmp.Or(cfg.ReplaceAfter, 5*time.Minute),
		FS: cfg.fs, Dir: records, Guard: guard, Log: cfg.Log,
	}
	if cfg.ClusterKey != "" && !cfg.foundAtOnce {
		settings.FoundAfter = foundAfter
	}
	if n.registry, err = placement.Open(settings); err != nil {
		return err
	}
	n.onClose(n.registry.Close)
	n.storage, err = storage.Open(ctx, storage.Config{FS: cfg.fs, Dir: chunks, Guard: guard, Log: cfg.Log, Mesh: n.registry.Mesh(), Cluster: n.registry, Bucket: cfg.Bucket})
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

func (n *Node) openService(cfg Config) (*service.Service, error) {
	registry := n.registry
	events, err := audit.Open(audit.Config{
		Node: cfg.Name, ID: registry.Self().ID,
		Files:     func() (audit.Files, error) { return n.storage.Local() },
		Retention: func(namespace string) sandbox.Duration { return registry.Policy(namespace).AuditRetention },
	})
	if err != nil {
		return nil, fmt.Errorf("opening this node's audit log: %w", err)
	}
	n.onClose(events.Close)
	meter, err := usage.Open(cfg.fs, cfg.fs.PathJoin(cfg.DataDir, "usage"), registry.Self().ID, cfg.Log)
	if err != nil {
		return nil, err
	}
	n.onClose(meter.Close)
	return &service.Service{Config: service.Config{Registry: registry, Tokens: auth.New(registry, cfg.AdminToken), Audit: events, Usage: meter, Metrics: metrics.New(), Log: cfg.Log}}, nil
}

func (n *Node) serve(listener net.Listener, s *service.Service, sandboxes *host.Host, links *preview.Links, origins rest.Origins) {
	closing, startClosing := context.WithCancelCause(context.Background())
	requests, cancelRequests := context.WithCancelCause(context.Background())
	s.Start(requests, sandboxes, func() { n.end(ErrRetired) })
	n.registry.Start(s.Deleted)
	n.vms.Start(s)
	server := &http.Server{
		Handler:           doors(closing, s, links, origins),
		BaseContext:       func(net.Listener) context.Context { return requests },
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       5 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          slog.NewLogLogger(s.Log.Handler(), slog.LevelWarn),
	}
	go server.Serve(listener)
	var tasks sync.WaitGroup
	tasks.Go(func() { s.Upkeep(closing) })

	n.onClose(func() error {
		startClosing(sandbox.ErrShuttingDown)
		defer cancelRequests(sandbox.ErrShuttingDown)
		defer time.AfterFunc(shutdownGrace, func() { cancelRequests(sandbox.ErrShuttingDown) }).Stop()
		defer n.limitShutdown()()
		// Cancelled runs get time to answer.
		answering, cancel := context.WithTimeout(context.Background(), shutdownGrace+2*time.Second)
		defer cancel()
		tasks.Go(func() { server.Shutdown(answering) })
		n.registry.StartLeaving(context.Background())
		sandboxes.Close(shutdownGrace)
		n.vms.Close()
		tasks.Wait()
		if n.registry.Node(n.registry.Self().ID).Draining {
			s.Bequeath(n.registry.Context()) // it may never start again
		}
		n.registry.FinishLeaving(context.Background())
		n.registry.Mesh().Drain(answering)
		server.Close()
		return nil
	})
}

// doors lets previews come first, since every path of theirs is a sandbox's own.
func doors(closing context.Context, s *service.Service, links *preview.Links, origins rest.Origins) http.Handler {
	theirs := e2b.New(closing, s, links)
	api := origins.Share(theirs.Before(mcp.Door(s, rest.WriteProblem, rest.New(closing, s, links, origins))))
	return theirs.Previews(links.Door(s, rest.WriteProblem, api))
}

// limitShutdown abandons the cluster after shutdownLimit, or later while there are guests that
// can still be saved.
func (n *Node) limitShutdown() (stop func()) {
	ctx, stop := context.WithCancel(context.Background())
	started := time.Now()
	go sandbox.Every(ctx, time.Second, func() {
		if took := time.Since(started); took > saveLimit || took > shutdownLimit && !(n.registry.Valid() && n.vms.Saving()) {
			n.registry.Abandon()
		}
	})
	return stop
}

func (n *Node) onClose(closer func() error) { n.closers = append(n.closers, closer) }

// Ready returns once the node can serve sandboxes, or has found that it never will.
func (n *Node) Ready(ctx context.Context) error { return n.registry.Ready(ctx) }

// Done is closed when the node can no longer be part of its cluster, and should be closed.
// Err says why.
func (n *Node) Done() <-chan struct{} { return n.ended.Done() }
func (n *Node) Err() error            { return context.Cause(n.ended) }

// Addr is where the API listens.
func (n *Node) Addr() net.Addr { return n.address }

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

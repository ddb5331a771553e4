// Package node wires a Sandbar node together.
package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sandbar-edge/sandbar/internal/disk"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates"
	"github.com/sandbar-edge/sandbar/node/internal/audit"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/host"
	"github.com/sandbar-edge/sandbar/node/internal/metrics"
	"github.com/sandbar-edge/sandbar/node/internal/rest"
	"github.com/sandbar-edge/sandbar/node/internal/route"
	"github.com/sandbar-edge/sandbar/node/internal/service"
	"github.com/sandbar-edge/sandbar/placement"
	"github.com/sandbar-edge/sandbar/storage"
)

// shutdownGrace lets requests in progress finish before they are cancelled.
const shutdownGrace = 5 * time.Second

// Config is a node's settings.
type Config struct {
	Name, Region, Jurisdiction string
	// DataDir belongs to this node alone.
	DataDir string
	// Listen is the API's address.
	Listen string
	// PeerAddress is recorded as the node's address in its cluster.
	PeerAddress string
	// Bootstrap allows a new cluster to be founded, if DataDir holds none.
	Bootstrap  bool
	AdminToken string
	// AllowNoJail lets the node start on a host that cannot confine its workers.
	AllowNoJail bool
	// MemoryLimit is how many bytes the node may hold before idle sandboxes are
	// put to sleep early. With 0 it is 80% of the machine's or the cgroup's.
	MemoryLimit int64
	Log         *slog.Logger

	fs vfs.FS // tests cut the power through it
}

// A Node is running until it is closed.
type Node struct {
	address net.Addr
	jail    string
	closers []func() error // in order of starting
}

// Start returns once the node can serve sandboxes.
func Start(ctx context.Context, cfg Config) (_ *Node, err error) {
	if cfg.AdminToken == "" {
		return nil, errors.New("a node needs an admin token")
	}
	if cfg.fs == nil {
		cfg.fs = vfs.Default
	}
	n := &Node{}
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

	s, err := n.assemble(ctx, cfg)
	if err != nil {
		return nil, err
	}
	n.serve(listener, s)
	cfg.Log.Info("the node is ready", "name", cfg.Name, "address", n.address.String(), "jail", n.jail)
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

func (n *Node) assemble(ctx context.Context, cfg Config) (*service.Service, error) {
	pool, err := isolates.Start(isolates.Config{AllowNoJail: cfg.AllowNoJail, Log: cfg.Log})
	if errors.Is(err, isolates.ErrNoJail) {
		return nil, fmt.Errorf("%w; allow seccomp, or pass --insecure-no-jail to run code unconfined", err)
	} else if err != nil {
		return nil, err
	}
	n.jail = pool.Jail()
	n.onClose(func() error { pool.Close(); return nil })

	guard := disk.NewGuard(cfg.fs, cfg.DataDir)
	registry, err := placement.Open(ctx, placement.Config{
		Node:    placement.Node{Name: cfg.Name, Region: cfg.Region, Jurisdiction: cfg.Jurisdiction},
		Address: cfg.PeerAddress, Bootstrap: cfg.Bootstrap,
		FS: cfg.fs, Dir: cfg.fs.PathJoin(cfg.DataDir, "raft"), Guard: guard, Log: cfg.Log,
	})
	if err != nil {
		return nil, err
	}
	n.onClose(registry.Close)

	chunks, err := storage.Open(storage.Config{FS: cfg.fs, Dir: cfg.fs.PathJoin(cfg.DataDir, "chunks"), Guard: guard, Log: cfg.Log, Roots: registry.Roots})
	if err != nil {
		return nil, err
	}
	n.onClose(chunks.Close)

	events, err := audit.Open(audit.Config{
		Node: cfg.Name, Log: cfg.Log,
		Files:     func() (audit.Files, error) { return chunks.Local() },
		Retention: func(namespace string) sandbox.Duration { return registry.Policy(namespace).AuditRetention },
	})
	if err != nil {
		return nil, err
	}
	n.onClose(events.Close)

	s := &service.Service{Registry: registry, Tokens: auth.New(registry, cfg.AdminToken), Audit: events, Metrics: metrics.New(), Log: cfg.Log}
	sandboxes := host.New(host.Config{Registry: registry, Storage: chunks, Isolates: pool, Log: cfg.Log, MemoryLimit: cfg.MemoryLimit, Automatic: s.Automatic})
	n.onClose(func() error { sandboxes.Close(); return nil })
	s.Router, s.Describe = route.Router{Registry: registry, Local: sandboxes}, sandboxes.Describe

	s.Metrics.Gauge("sandboxes_awake", "Sandboxes that are not asleep.", func() int64 { return int64(sandboxes.Awake()) })
	s.Metrics.Gauge("workers", "Worker processes that serve a namespace.", func() int64 { return int64(len(pool.Workers())) })
	s.Metrics.Gauge("memory_bytes", "Private memory of the node and those workers.", sandboxes.MemoryUsed)
	s.Metrics.Gauge("disk_free_bytes", "Disk space left for users' writes.", guard.Free)
	return s, nil
}

func (n *Node) serve(listener net.Listener, s *service.Service) {
	shuttingDown := sandbox.Unavailable.Errorf("the node is shutting down")
	closing, startClosing := context.WithCancelCause(context.Background())
	requests, cancelRequests := context.WithCancelCause(context.Background())
	server := &http.Server{
		Handler:           rest.New(closing, s),
		BaseContext:       func(net.Listener) context.Context { return requests },
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       5 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          slog.NewLogLogger(s.Log.Handler(), slog.LevelWarn),
	}
	go server.Serve(listener)
	n.onClose(func() error {
		startClosing(shuttingDown)
		defer time.AfterFunc(shutdownGrace, func() { cancelRequests(shuttingDown) }).Stop()
		// Cancelled runs get time to answer.
		ctx, cancel := context.WithTimeout(context.Background(), shutdownGrace+2*time.Second)
		defer cancel()
		server.Shutdown(ctx)
		cancelRequests(shuttingDown)
		server.Close()
		return nil
	})
}

func (n *Node) onClose(closer func() error) { n.closers = append(n.closers, closer) }

// Addr is where the API listens.
func (n *Node) Addr() net.Addr { return n.address }

// Jail names how workers are confined: namespaces, landlock, seccomp or none.
func (n *Node) Jail() string { return n.jail }

// Close finishes or cancels requests, commits every file, and ends the workers.
func (n *Node) Close() (err error) {
	for _, closer := range slices.Backward(n.closers) {
		err = errors.Join(err, closer())
	}
	n.closers = nil
	return err
}

// Package gate connects the egress gate to the cluster. It gives the gate each namespace's network policy and
// secrets, the keys that open those secrets, and the addresses of the nodes' own APIs.
//
// All keys derive from one root key. The cluster stores the root only in wrapped copies, which each node encrypts
// with keys from its own settings. A node unwraps any copy that it can, and then adds its own copies.
package gate

import (
	"context"
	"log/slog"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbar-edge/sandbar/internal/egress"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement"
)

// Config holds the settings of a Gate.
type Config struct {
	egress.Config
	Members  *placement.Members
	Policies *placement.Policies
	Secrets  *placement.Secrets
	// Wrapping keys encrypt this node's copies of the root key. Opening keys, which include the wrapping keys, are
	// tried on every node's copies.
	Wrapping, Opening []string
	Log               *slog.Logger
}

// A Gate is an egress.Gate that follows its cluster.
type Gate struct {
	*egress.Gate
	cfg       Config
	root      keyState
	addresses atomic.Pointer[[]netip.AddrPort]
	stop      context.CancelFunc
	tasks     sync.WaitGroup
}

// Open starts a Gate, which follows the cluster until it is closed.
func Open(cfg Config) (_ *Gate, err error) {
	g := &Gate{cfg: cfg, root: keyState{settled: make(chan struct{})}}
	if g.Gate, err = egress.New(cfg.Config, g); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	g.stop = stop
	g.addresses.Store(new(ownAddresses(cfg.Members.Self())))
	g.tasks.Go(func() { g.follow(ctx, time.Second, func() { g.syncKeys(ctx) }) })
	g.tasks.Go(func() { g.follow(ctx, 30*time.Second, g.addressFinder(ctx)) })
	g.tasks.Go(func() { g.follow(ctx, 5*time.Second, g.Review) }) // A secret can expire without any change.
	return g, nil
}

// follow calls do after each change to the cluster's settings, and at least once in each period.
func (g *Gate) follow(ctx context.Context, period time.Duration, do func()) {
	for ctx.Err() == nil {
		changed := g.cfg.Policies.Changed()
		started := time.Now()
		do()
		// With this pause, a stream of changes takes at most a fifth of a processor.
		sandbox.Pause(ctx, min(4*time.Since(started), time.Second))
		select {
		case <-changed:
		case <-sandbox.Beat(period):
		case <-ctx.Done():
		}
	}
}

// Close stops the gate. Call it after the sandboxes have stopped.
func (g *Gate) Close() error {
	g.stop()
	g.tasks.Wait()
	g.Gate.Close()
	return nil
}

// Reach returns the limits of a namespace's network access.
func (g *Gate) Reach(namespace string) sandbox.Reach {
	return g.cfg.Policies.Get(namespace).Reach
}

// Addresses returns the addresses at which the cluster's nodes serve their API.
func (g *Gate) Addresses() []netip.AddrPort { return *g.addresses.Load() }

// Secret returns a namespace's secret, still sealed.
func (g *Gate) Secret(namespace, name string) (sandbox.SealedSecret, bool) {
	return g.cfg.Secrets.Get(namespace, name)
}

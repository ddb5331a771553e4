// Package gate gives the egress gate what it needs of the cluster: settings, secrets, keys and
// the nodes' own addresses.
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

// Config is a node's.
type Config struct {
	egress.Config
	Registry *placement.Registry
	// Wrapping keys protect the root of the cluster's keys. Opening ones, which include those, are tried on it.
	Wrapping, Opening []string
	Log               *slog.Logger
}

// A Gate is an egress.Gate that follows its cluster.
type Gate struct {
	*egress.Gate
	cfg       Config
	keeper    keeper
	addresses atomic.Pointer[[]netip.AddrPort]
	stop      context.CancelFunc
	tasks     sync.WaitGroup
}

// Open returns one, or what is wrong with its settings.
func Open(cfg Config) (_ *Gate, err error) {
	g := &Gate{cfg: cfg, keeper: keeper{settled: make(chan struct{})}}
	if g.Gate, err = egress.New(cfg.Config, g); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	g.stop = stop
	g.addresses.Store(new(ownAddresses(cfg.Registry.Members.Self())))
	g.tasks.Go(func() { g.follow(ctx, time.Second, func() { g.keepKeys(ctx) }) })
	g.tasks.Go(func() { g.follow(ctx, 30*time.Second, g.addressFinder(ctx)) })
	g.tasks.Go(func() { g.follow(ctx, 5*time.Second, g.Review) }) // a secret may expire with no change
	return g, nil
}

// follow calls do after each change to what nodes share, and at least once in a period.
func (g *Gate) follow(ctx context.Context, period time.Duration, do func()) {
	for ctx.Err() == nil {
		changed := g.cfg.Registry.Policies.Changed()
		started := time.Now()
		do()
		// so that a stream of changes takes a fifth of a processor at most
		sandbox.Pause(ctx, min(4*time.Since(started), time.Second))
		select {
		case <-changed:
		case <-sandbox.Beat(period):
		case <-ctx.Done():
		}
	}
}

// Close comes after the sandboxes have stopped.
func (g *Gate) Close() error {
	g.stop()
	g.tasks.Wait()
	g.Gate.Close()
	return nil
}

func (g *Gate) Reach(namespace string) sandbox.Reach {
	return g.cfg.Registry.Policies.Get(namespace).Reach
}
func (g *Gate) Addresses() []netip.AddrPort { return *g.addresses.Load() }

func (g *Gate) Secret(namespace, name string) (sandbox.SealedSecret, bool) {
	return g.cfg.Registry.Secrets.Get(namespace, name)
}

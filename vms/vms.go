// Package vms is the Linux tier: a pool of microVMs, and the machine of each sandbox that
// has one.
//
// A guest has no disk. Its files are in its sandbox's tree, which the node serves to it as a volume.
//
// A guest starts from a seed, and shares its memory. The seed of new sandboxes has mounted a volume of
// its own and run a command. The seed of sandboxes that have had a guest before has mounted none.
package vms

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbar-edge/sandbar/internal/cgroup"
	"github.com/sandbar-edge/sandbar/internal/disk"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/internal/share"
	"github.com/sandbar-edge/sandbar/vms/internal/image"
	"github.com/sandbar-edge/sandbar/vms/internal/vmm"
)

// Config says where the tier's parts are, and what it may use.
type Config struct {
	// Driver is auto, firecracker, qemu, gvisor or none.
	Driver string
	// Agent is sandbar-guest, and home is where Setup has put images. Both have defaults.
	Agent, home string
	// Dir belongs to this pool alone.
	Dir string
	// MemoryLimit is how many bytes all guests together may really use.
	MemoryLimit int64
	// Warm is how many guests wait for each template and size that has been used lately.
	Warm int
	// Preloaded has the interpreter that a template's new sandboxes find running, if any.
	Preloaded map[string]sandbox.Interpreter
	// SeedTree opens the files of a guest that has no sandbox yet: those that Tree.WriteSeed wrote to a file,
	// or none if its name is empty.
	SeedTree func(file string) (sandbox.Tree, error)
	// DiskFree returns how many bytes guests may still write.
	DiskFree func() int64
	Log      *slog.Logger
}

// A Cluster is what a pool needs of the other nodes.
type Cluster interface {
	// Valid reports whether the node holds its lease. Guests are paused while it does not.
	Valid() bool
	// Lacks reports whether some other node that runs guests lacks a capability.
	Lacks(capability string) bool
	// SetCapabilities tells the cluster what Pool.Capabilities now returns.
	SetCapabilities(ctx context.Context, capabilities []string) error
	// Current reports whether the node has heard of every template.
	Current() bool
	// Holder returns the version of a template that a scope names, or nil.
	Holder(scope string) *sandbox.StoredTemplate
	// Share and Fetch keep seeds, images and layers where every node can have them. A name is shared once.
	Share(ctx context.Context, name string, content io.Reader) error
	Fetch(ctx context.Context, name string, content io.Writer) error
}

// A Pool is a node's guests.
type Pool struct {
	cfg       Config
	driver    vmm.Driver
	cgroups   *cgroup.Group
	agentHash string // the hash of its binary
	cluster   Cluster

	// These follow what is installed; see parts.go.
	whyUnavailable     atomic.Pointer[error]
	latestImages       atomic.Pointer[map[string]string]
	installing         atomic.Pointer[installation]
	driverCapabilities []string // the driver's capabilities
	triedWith          string   // the parts with which the drivers were last tried

	ctx        context.Context
	stop       context.CancelFunc
	tasks      sync.WaitGroup
	sharedWork sharedWork
	savedCache savedCache
	warm       warmGuests
	converting chan struct{}
	saving     atomic.Int32
	lastBoot   atomic.Int64

	// namespaceMemory has the memory of the machines that have a guest or are starting one.
	namespaceMemory share.Ledger

	mu             sync.Mutex
	guests         map[*guest]struct{}
	reservedMemory int64 // the sum of their sizes' memory
}

// Open chooses a driver, by booting a guest unless it remembers. It succeeds even if none works, with "auto" or while
// a setup is at work. It ends the guests that an earlier process left, and removes their files.
func Open(ctx context.Context, cfg Config) (*Pool, error) {
	p, err := newPool(cfg)
	if err != nil || cfg.Driver == "none" {
		return p, err
	}
	step, _ := image.SetupStep(p.cfg.home)
	p.setInstalling(step, false)
	p.findDriver(ctx)
	if p.unavailable() != nil && cfg.Driver != "auto" && step == "" {
		p.Close()
		return nil, fmt.Errorf(
			`--vm-driver %s does not work here: %w; "sandbar doctor" says more`,
			cfg.Driver,
			p.unavailable(),
		)
	}
	return p, nil
}

// CheckDriver refuses a name that Config cannot have.
func CheckDriver(name string) error {
	if !slices.Contains([]string{"auto", "firecracker", "qemu", "gvisor", "none"}, name) {
		return fmt.Errorf("--vm-driver is %.40q; use auto, firecracker, qemu, gvisor or none", name)
	}
	return nil
}

func newPool(cfg Config) (p *Pool, err error) {
	if err := CheckDriver(cfg.Driver); err != nil {
		return nil, err
	} else if cfg.Dir, err = filepath.Abs(cfg.Dir); err != nil {
		return nil, err
	}
	p = &Pool{cfg: cfg, guests: map[*guest]struct{}{}, converting: make(chan struct{}, maxConverting)}
	p.ctx, p.stop = context.WithCancel(context.Background())
	p.whyUnavailable.Store(new(errors.New("the node was started with --vm-driver none")))
	if cfg.home == "" {
		p.cfg.home, _ = disk.Parts() // findImages reports a failure
	}
	if _, err := os.Stat(p.path("guests")); err == nil {
		p.openCgroup() // which ends the guests that are left; prepare reports a failure
	}
	if err := os.RemoveAll(p.path("guests")); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

func (p *Pool) openCgroup() error {
	own, err := cgroup.Own()
	if err == nil {
		p.cgroups, err = own.Nest(cgroup.NameFor(p.cfg.Dir), p.cfg.MemoryLimit)
	}
	return err
}

func (p *Pool) path(names ...string) string {
	return filepath.Join(p.cfg.Dir, filepath.Join(names...))
}

// Start starts to keep guests warm and within their limits, and to look for newly installed parts.
func (p *Pool) Start(cluster Cluster) {
	p.cluster = cluster
	if p.unavailable() == nil {
		p.startUpkeep()
	}
	if p.cfg.Driver != "none" {
		p.tasks.Go(func() { sandbox.Every(p.ctx, setupPollInterval, p.followSetup) })
	}
}

func (p *Pool) startUpkeep() {
	p.tasks.Go(func() { sandbox.Every(p.ctx, 125*time.Millisecond, p.followLease) })
	p.tasks.Go(func() { sandbox.Every(p.ctx, 250*time.Millisecond, p.trimCache) })
	p.tasks.Go(func() { sandbox.Every(p.ctx, time.Second, p.shareMissing) })
	p.tasks.Go(func() { sandbox.Every(p.ctx, time.Second, p.keepWarm) })
	p.tasks.Go(func() { sandbox.Every(p.ctx, 5*time.Second, p.sweepTemplates) })
}

// Driver names the one in use. Without one, the error says why.
func (p *Pool) Driver() (name string, _ error) {
	err := p.unavailable()
	setup := p.installing.Load()
	if err != nil && setup != nil {
		return "", errors.New("setup is " + setup.step)
	}
	if err != nil {
		return "", err
	}
	return p.driver.Traits().Name, nil
}

// Capabilities are what placement may count on.
func (p *Pool) Capabilities() (all []string) {
	if p.unavailable() != nil {
		return nil
	}
	all = slices.Clone(p.driverCapabilities)
	for template, id := range p.images() {
		all = append(all, sandbox.HasTemplate(template), hasImage(id))
	}
	return slices.Compact(slices.Sorted(slices.Values(all)))
}

// capabilitiesOfDriver returns those that no template adds to.
func (p *Pool) capabilitiesOfDriver() []string {
	traits := p.driver.Traits()
	all := []string{sandbox.RunsVMs, sandbox.HasDriver(traits.Name)}
	optional := map[string]bool{
		sandbox.HasHardware: traits.Hardware, sandbox.HasKernel: traits.Kernel,
		"vm:cpu-limits": p.cgroups != nil, "vm:emulated": traits.Emulated,
	}
	for capability, has := range optional {
		if has {
			all = append(all, capability)
		}
	}
	return all
}

func hasImage(id string) string { return "image:" + id[:12] }

func (p *Pool) liveGuests() []*guest {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.guests))
}

// Guests counts those that are running, warm ones included.
func (p *Pool) Guests() int { return len(p.liveGuests()) }

// LastBoot is how many milliseconds the last new guest that booted a kernel took to run a command, or 0.
func (p *Pool) LastBoot() int64 { return p.lastBoot.Load() }

// Saving reports whether a machine was put to sleep within the last moments, or is being.
func (p *Pool) Saving() bool { return p.saving.Load() > 0 }

// MemoryUsed is what they hold, by namespace. Guests that are no sandbox's count under "".
func (p *Pool) MemoryUsed() share.Usage {
	usage := share.Usage{}
	for _, g := range p.liveGuests() {
		namespace, _ := g.namespace.Load().(string)
		usage[namespace] += g.MemoryUsed()
	}
	return usage
}

// Close ends every guest. Save the machines first.
func (p *Pool) Close() error {
	p.sharedWork.mu.Lock()
	p.sharedWork.closed = true
	p.sharedWork.mu.Unlock()
	p.stop()
	p.tasks.Wait()
	for _, g := range p.liveGuests() {
		g.terminate(sandbox.ErrShuttingDown)
	}
	if p.driver != nil {
		p.driver.Close()
	}
	p.cgroups.Remove()
	return os.RemoveAll(p.path("guests"))
}

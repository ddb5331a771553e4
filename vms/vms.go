// Package vms is the Linux tier. It runs one microVM for each sandbox that needs Linux.
//
// A Pool owns all the VMs of a node. A Machine is the Linux system of one sandbox. A guest is one running VM: a VMM
// process on the host, with the guest agent as init inside. A Machine starts a guest when a request first needs one,
// and replaces the guest at each wake or checkpoint.
//
// A guest has no disk. Its root is a read-only image with a volume laid over it, and the node serves that volume from
// the sandbox's tree. The tree also holds the machine's manifest and, while the sandbox sleeps, its saved memory.
//
// No guest boots from nothing. Each is restored from a base snapshot, which is a booted VM that belongs to no sandbox
// yet. Saved memory holds only the pages that differ from the base snapshot, so nodes share their base snapshots.
//
// A command takes this path. The Machine finds or starts a guest (machine.go, start.go). An executor (executor.go)
// sends the command through an agentClient, over package channel, to package agent in the guest. The executor polls the
// command's log until it exits, and the guest's writes are then flushed into the tree. Sleep and checkpoints are in
// stop.go, and the drivers for Firecracker, QEMU and gVisor are in package vmm.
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

// Config says where the programs and images are installed, and what the pool may use.
type Config struct {
	// Driver is auto, firecracker, qemu, gvisor or none.
	Driver string
	// Agent is the path of sandbar-guest, and home is the directory in which Setup has put the images. Both have
	// defaults.
	Agent, home string
	// Dir belongs to this pool alone.
	Dir string
	// MemoryLimit is how many bytes all guests together may really use.
	MemoryLimit int64
	// Warm is the number of guests to keep ready for each template and size that has been used lately.
	Warm int
	// Preloaded maps a template to an interpreter that is already running when a sandbox of that template starts.
	Preloaded map[string]sandbox.Interpreter
	// OpenBaseSnapshot opens the files of a guest that has no sandbox yet. The argument names the file in which a base
	// snapshot stored its tree. An empty name gives an empty tree.
	OpenBaseSnapshot func(file string) (sandbox.Tree, error)
	// DiskFree returns how many bytes guests may still write.
	DiskFree func() int64
	Log      *slog.Logger
}

// A Cluster is what a pool needs of the other nodes.
type Cluster interface {
	// Valid reports whether the node holds its lease. Guests are paused while it does not.
	Valid() bool
	// Lacks reports whether any other node that runs VMs lacks a capability.
	Lacks(capability string) bool
	// SetCapabilities tells the cluster what Pool.Capabilities now returns.
	SetCapabilities(ctx context.Context, capabilities []string) error
	// Current reports whether the node's view of the templates is up to date.
	Current() bool
	// TemplateUsing returns the version of a template that a scope names, or nil.
	TemplateUsing(scope string) *sandbox.StoredTemplate
	// Share and Fetch write and read the cluster's shared store of base snapshots, images and layers. The content under
	// a name never changes.
	Share(ctx context.Context, name string, content io.Reader) error
	Fetch(ctx context.Context, name string, content io.Writer) error
}

// A Pool owns all the guests of a node, and the images and base snapshots that they start from.
type Pool struct {
	cfg       Config
	driver    vmm.Driver
	cgroups   *cgroup.Group
	agentHash string // the hash of sandbar-guest
	cluster   Cluster

	// These fields change when a setup installs something; see installed.go.
	whyUnavailable     atomic.Pointer[error]
	latestImages       atomic.Pointer[map[string]string]
	installing         atomic.Pointer[installation]
	driverCapabilities []string // the driver's capabilities
	triedWith          string   // a digest of what was installed at the last try

	ctx        context.Context
	stop       context.CancelFunc
	tasks      sync.WaitGroup
	sharedWork sharedWork
	savedCache savedCache
	warm       warmGuests
	converting chan struct{}
	saving     atomic.Int32
	lastBoot   atomic.Int64

	// namespaceMemory sums, by namespace, the sizes of the machines that have a guest or are starting one.
	namespaceMemory share.Ledger

	mu             sync.Mutex
	guests         map[*guest]struct{}
	reservedMemory int64 // the sum of the guests' memory sizes
}

// Open removes the guests that an earlier process left, and chooses a driver. It boots a test guest for that unless it
// remembers an earlier choice. If no driver works, Open fails only when Config names a specific driver and no setup is
// in progress.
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

// CheckDriver returns an error unless name is a valid value for Config.Driver.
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
		p.openCgroup() // this kills the leftover guests; prepareHost reports a failure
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

// Start begins the pool's background work: it keeps guests warm, enforces the limits, and watches for a setup.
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

// Driver returns the name of the driver in use. If there is none, the error says why.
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

// Capabilities lists what this node's VMs can do, so that the cluster can place sandboxes here.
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

// capabilitiesOfDriver returns the capabilities that do not depend on the installed templates.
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

// Guests counts the running guests, including the warm ones.
func (p *Pool) Guests() int { return len(p.liveGuests()) }

// LastBoot returns the milliseconds from the latest kernel boot to its first command's exit, or 0 if there was none.
func (p *Pool) LastBoot() int64 { return p.lastBoot.Load() }

// Saving reports whether a machine is being put to sleep, or was within the last 30 seconds.
func (p *Pool) Saving() bool { return p.saving.Load() > 0 }

// MemoryUsed returns the bytes that the guests hold, by namespace. Guests without a sandbox count under "".
func (p *Pool) MemoryUsed() share.Usage {
	usage := share.Usage{}
	for _, g := range p.liveGuests() {
		namespace, _ := g.namespace.Load().(string)
		usage[namespace] += g.MemoryUsed()
	}
	return usage
}

// Close terminates every guest without saving it. Put the machines to sleep first.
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

package vms

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sandbar-edge/sandbar/internal/disk"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/image"
)

// setupPollInterval is how often a pool looks for what a setup has installed since the node started.
const setupPollInterval = time.Second

// An installation is a setup that is running on this host, or whose result the cluster has not yet learned.
type installation struct {
	step string
	// advanced is closed once the node can do more than before, or the installation is over.
	advanced chan struct{}
}

// images returns the ID of each template's latest image. The map never changes.
func (p *Pool) images() map[string]string {
	if images := p.latestImages.Load(); images != nil {
		return *images
	}
	return nil
}

// unavailable returns why the pool cannot run guests, or nil. Once it is nil, it stays nil. Until then findDriver may
// still change the pool's driver, agent and cgroups, so call unavailable before using those fields.
func (p *Pool) unavailable() error { return *p.whyUnavailable.Load() }

// findImages reads which templates are installed. If there are none, it fails and changes nothing.
func (p *Pool) findImages() error {
	if p.cfg.home == "" {
		_, err := disk.Parts()
		return err
	}
	images, err := image.Latest(p.cfg.home)
	if err != nil {
		return err
	}
	if len(images) == 0 {
		return fmt.Errorf(`%s has no template; run "make setup", or "sandbar setup"`, p.cfg.home)
	}
	p.latestImages.Store(&images)
	return nil
}

// prepareHost finds the images and the agent, and makes the cgroup and the directories that every driver needs.
func (p *Pool) prepareHost() (err error) {
	if err := p.findImages(); err != nil {
		return err
	}
	if p.cfg.Agent == "" {
		self, _ := os.Executable()
		p.cfg.Agent = filepath.Join(filepath.Dir(self), "sandbar-guest")
	}
	if p.agentHash, err = image.Hash(p.cfg.Agent); err != nil {
		return fmt.Errorf("%w; install sandbar-guest beside sandbar", err)
	}
	if p.cgroups == nil {
		if err := p.openCgroup(); err != nil {
			p.cfg.Log.Warn("guests will share processors without limits", "reason", err)
		}
	}
	for _, dir := range []string{"guests", "seeds", "images"} {
		err = errors.Join(err, os.MkdirAll(p.path(dir), 0o700))
	}
	return err
}

// findDriver gives the pool a driver, or records why it has none.
func (p *Pool) findDriver(ctx context.Context) {
	step, lastStep := image.SetupStep(p.cfg.home)
	err := p.prepareHost()
	if err == nil {
		err = p.chooseDriver(ctx)
	}
	if err == nil {
		p.driverCapabilities = p.capabilitiesOfDriver()
	}
	p.triedWith = digest(p.images(), step, lastStep)
	p.whyUnavailable.Store(&err)
}

// followSetup starts to use what a setup has installed, and tells the cluster.
func (p *Pool) followSetup() {
	// The step is read before the images. If no setup is running by then, the images that are found next are complete.
	step, lastStep := image.SetupStep(p.cfg.home)
	before := p.Capabilities()
	found := p.findImages() == nil
	// Trying the drivers boots guests, so it is repeated only after a setup has done something.
	if found && p.unavailable() != nil && p.triedWith != digest(p.images(), step, lastStep) {
		p.setInstalling("starting a first VM", false)
		p.findDriver(p.ctx)
		if p.unavailable() == nil {
			p.cfg.Log.Info("the node can now run VMs", "vmDriver", p.driver.Traits().Name)
			p.startUpkeep()
		} else if step == "" && p.ctx.Err() == nil {
			p.cfg.Log.Warn(
				`Linux is installed, and no VM can run; "sandbar doctor" says more`,
				"reason",
				p.unavailable(),
			)
		}
	}
	now := p.Capabilities()
	changed := !slices.Equal(before, now)
	if err := p.cluster.SetCapabilities(p.ctx, now); err != nil && changed && p.ctx.Err() == nil {
		p.cfg.Log.Warn("the cluster has not heard what was installed; the node keeps trying", "error", err)
	}
	p.setInstalling(step, changed)
}

// setInstalling records the setup's current step, or with "" that no setup is running. If advanced is set, the node can
// do more than before, so waiting requests try again.
func (p *Pool) setInstalling(step string, advanced bool) {
	was := p.installing.Load()
	next := &installation{step: step, advanced: make(chan struct{})}
	if step == "" {
		next = nil
	} else if was != nil && !advanced {
		next.advanced = was.advanced
	}
	p.installing.Store(next)
	if was != nil && (next == nil || advanced) {
		close(was.advanced)
	}
}

// Installing reports whether a setup is running on this host, or has installed something that the node does not use
// yet.
func (p *Pool) Installing() bool { return p.installing.Load() != nil }

// AfterSetup calls try. If try fails because something is not installed while a setup is running on this host,
// AfterSetup tells the client why it waits, and calls try again each time the setup has installed more.
func (p *Pool) AfterSetup(ctx context.Context, try func() error) error {
	for {
		setup := p.installing.Load()
		err := try()
		if setup == nil || !sandbox.NeedsSetup(err) {
			return err
		}
		p.cfg.Log.Warn("a request waits until Linux is installed", "step", setup.step)
		sandbox.TellWaiting(ctx, "Linux is not installed yet; setup is "+setup.step)
		select {
		case <-setup.advanced:
		case <-p.ctx.Done():
			return sandbox.ErrShuttingDown
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (p *Pool) anyTemplate() string { return slices.Min(slices.Collect(maps.Keys(p.images()))) }

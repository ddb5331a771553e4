package vms

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sandbar-edge/sandbar/vms/internal/image"
	"github.com/sandbar-edge/sandbar/vms/internal/vmm"
)

// probeTimeout catches a KVM device that opens but cannot run a guest. Emulation is slow, so it gets startTimeout.
const probeTimeout = 60 * time.Second

// A candidate is one way to run guests. The list of candidates has the best first.
type candidate struct {
	driver, label string
	open          func(*Pool) (vmm.Driver, error)
}

var candidates = []candidate{
	{"firecracker", "Firecracker", func(p *Pool) (vmm.Driver, error) {
		return vmm.Firecracker(p.cgroups, image.FirecrackerDir(p.cfg.home))
	}},
	{"qemu", "QEMU with KVM", func(p *Pool) (vmm.Driver, error) { return vmm.QEMU(p.cgroups, true) }},
	{"gvisor", "gVisor", func(p *Pool) (vmm.Driver, error) { return vmm.GVisor(p.cgroups, image.Runsc(p.cfg.home)) }},
	{"qemu", "QEMU by emulation", func(p *Pool) (vmm.Driver, error) { return vmm.QEMU(p.cgroups, false) }},
}

func digest(parts ...any) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendln(nil, parts...)))[:24]
}

// chooseDriver gives the pool the first candidate that can boot a guest. It remembers the choice on disk, and tries
// again only after the host, the images or the drivers have changed.
func (p *Pool) chooseDriver(ctx context.Context) error {
	drivers := make([]vmm.Driver, len(candidates))
	facts := []any{p.images(), p.agentHash, os.Geteuid()}
	failures := make([]error, len(candidates))
	for i, c := range candidates {
		if p.cfg.Driver == "auto" || p.cfg.Driver == c.driver {
			drivers[i], failures[i] = c.open(p)
			if failures[i] == nil {
				facts = append(facts, drivers[i].Traits())
			}
		}
	}
	remembered, _ := os.ReadFile(p.path("driver"))
	choice := func(c candidate) string { return fmt.Sprintln(c.label, digest(facts...)) }
	if i := slices.IndexFunc(candidates, func(c candidate) bool { return choice(c) == string(remembered) }); i >= 0 {
		p.driver = drivers[i]
		return nil
	}
	var reasons []string
	for i, c := range candidates {
		if failures[i] == nil && drivers[i] != nil {
			failures[i] = p.probe(ctx, drivers[i])
			if failures[i] == nil {
				return os.WriteFile(p.path("driver"), []byte(choice(c)), 0o600)
			}
			p.cfg.Log.Warn("a VM driver is installed and cannot start a guest",
				"driver", c.label, "reason", failures[i])
		}
		if failures[i] != nil {
			reasons = append(reasons, c.label+": "+strings.ReplaceAll(failures[i].Error(), "\n", "; "))
		}
	}
	return errors.New(strings.Join(reasons, ". "))
}

// probe sets the pool's driver, provided that the driver can run a command in a guest.
func (p *Pool) probe(ctx context.Context, driver vmm.Driver) error {
	p.driver = driver
	if !driver.Traits().Emulated {
		var cancel func()
		ctx, cancel = context.WithTimeoutCause(
			ctx,
			probeTimeout,
			fmt.Errorf("no guest answered within %v", probeTimeout),
		)
		defer cancel()
	}
	g, err := p.startWarm(ctx, guestKind{image: p.images()[p.anyTemplate()], size: "nano"})
	if err != nil {
		p.driver = nil
		driver.Close()
		return err
	}
	g.discard()
	return nil
}

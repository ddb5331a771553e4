package vms

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/image"
	"github.com/sandbar-edge/sandbar/vms/internal/vmm"
)

// probeTimeout is for a KVM that opens and then runs nothing. Emulation is given startTimeout.
const probeTimeout = 60 * time.Second

// A candidate is a way to run guests. They are listed best first.
type candidate struct {
	driver, label string
	open          func(*Pool) (vmm.Driver, error)
}

var candidates = []candidate{
	{"firecracker", "Firecracker", func(p *Pool) (vmm.Driver, error) { return vmm.Firecracker(p.cgroups, image.FirecrackerDir(p.cfg.Home)) }},
	{"qemu", "QEMU with KVM", func(p *Pool) (vmm.Driver, error) { return vmm.QEMU(p.cgroups, true) }},
	{"gvisor", "gVisor", func(p *Pool) (vmm.Driver, error) { return vmm.GVisor(p.cgroups, image.Runsc(p.cfg.Home)) }},
	{"qemu", "QEMU by emulation", func(p *Pool) (vmm.Driver, error) { return vmm.QEMU(p.cgroups, false) }},
}

func digest(parts ...any) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendln(nil, parts...)))[:24]
}

// choose remembers which candidate booted a guest, for as long as nothing changes about the
// host, or about those that are installed.
func (p *Pool) choose(ctx context.Context) error {
	drivers, facts := make([]vmm.Driver, len(candidates)), []any{p.images, p.agent, os.Geteuid()}
	failures := make([]error, len(candidates))
	for i, c := range candidates {
		if p.cfg.Driver == "auto" || p.cfg.Driver == c.driver {
			if drivers[i], failures[i] = c.open(p); failures[i] == nil {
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
			if failures[i] = p.probe(ctx, drivers[i]); failures[i] == nil {
				return os.WriteFile(p.path("driver"), []byte(choice(c)), 0o600)
			}
		}
		if failures[i] != nil {
			reasons = append(reasons, c.label+": "+strings.ReplaceAll(failures[i].Error(), "\n", "; "))
		}
	}
	return errors.New(strings.Join(reasons, ". "))
}

// probe makes a driver the pool's, if it can run a command in a guest.
func (p *Pool) probe(ctx context.Context, driver vmm.Driver) error {
	if p.driver = driver; !driver.Traits().Emulated {
		var cancel func()
		ctx, cancel = context.WithTimeoutCause(ctx, probeTimeout, fmt.Errorf("no guest answered within %v", probeTimeout))
		defer cancel()
	}
	g, err := p.startBlank(ctx, kind{image: p.images[p.anyTemplate()], size: "nano"})
	if err != nil {
		p.driver = nil
		driver.Close()
		return err
	}
	g.discard()
	return nil
}

// A Finding is one thing that Doctor looked at.
type Finding struct {
	Check string `json:"check"`
	OK    bool   `json:"ok"`
	// Detail says how to mend what is not.
	Detail string `json:"detail"`
}

// Doctor tries each driver on this host, and reports as it goes. It returns the one that
// "auto" would choose, if any works.
func Doctor(ctx context.Context, report func(Finding)) (best string, _ error) {
	dir, err := os.MkdirTemp("/var/tmp", "sandbar-doctor-") // /tmp may be in memory, or refuse the jailer's devices
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	p, err := newPool(Config{Driver: "auto", Dir: dir, MemoryLimit: 1 << 30, DiskFree: func() int64 { return 1 << 40 }, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		return "", err
	}
	defer p.Close()
	find := func(check, detail string, err error) {
		if err != nil {
			detail = strings.ReplaceAll(err.Error(), "\n", "; ")
		}
		report(Finding{check, err == nil, detail})
	}
	find("Templates", strings.Join(slices.Sorted(maps.Keys(p.images)), ", ")+", in "+p.cfg.Home, p.absent)
	if p.cgroups == nil {
		err = p.openCgroup()
	}
	find("Cgroups", "guests' processors and memory can be limited", err)
	for _, c := range candidates {
		started := time.Now()
		driver, err := c.open(p)
		if err == nil && p.absent != nil {
			err = errors.New("it is installed, and has no template to boot")
		} else if err == nil {
			if err = p.probe(ctx, driver); err == nil {
				driver.Close()
				best = cmp.Or(best, c.label)
			}
		}
		p.driver = nil
		find(c.label, fmt.Sprintf("booted a guest and ran a command in %.1f s (--vm-driver %s)", time.Since(started).Seconds(), c.driver), err)
	}
	return best, ctx.Err()
}

// A kind is what guests that are interchangeable have in common.
type kind struct {
	scope, image, size string
	// hot is the ID of a seed in which its template's application runs.
	hot string
	// preloaded is the template, if that has an interpreter running in its seed.
	preloaded string
	// diskGB is set for a sandbox that has a disk already, which may be larger than the size's.
	diskGB int64
}

func (k kind) hasDisk() bool { return k.diskGB > 0 }

// shape gives it as many processors as it may burst to, if the host has them.
func (k kind) shape() vmm.Shape {
	size := sandbox.Sizes[k.size]
	cpus := min(int(4*size.MilliCPU/1000), runtime.NumCPU())
	return vmm.Shape{CPUs: max(cpus&^1, 1), MemoryMB: size.MemoryMB, DiskGB: max(size.DiskGB, k.diskGB)}
}

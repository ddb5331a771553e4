package vms

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A Finding is one thing that Doctor looked at.
type Finding struct {
	Check string `json:"check"`
	OK    bool   `json:"ok"`
	// Detail says how to mend what is not.
	Detail string `json:"detail"`
}

// Doctor tries each driver on this host, and reports as it goes. It returns the one that
// "auto" would choose, if any works. SeedTree is as in Config.
func Doctor(ctx context.Context, openBaseTree func(file string) (sandbox.Tree, error),
	report func(Finding)) (best string, _ error) {
	dir, err := os.MkdirTemp("/var/tmp", "sandbar-doctor-") // /tmp may be in memory, or refuse the jailer's devices
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	p, err := newPool(Config{
		Driver: "auto", Dir: dir, SeedTree: openBaseTree, MemoryLimit: 1 << 30,
		DiskFree: func() int64 { return 1 << 40 }, Log: slog.New(slog.DiscardHandler),
	})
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
	unprepared := p.prepareHost()
	find("Templates", strings.Join(slices.Sorted(maps.Keys(p.images())), ", ")+", in "+p.cfg.home, unprepared)
	if p.cgroups == nil {
		err = p.openCgroup()
	}
	find("Cgroups", "guests' processors and memory can be limited", err)
	for _, c := range candidates {
		started := time.Now()
		driver, err := c.open(p)
		if err == nil && unprepared != nil {
			err = errors.New("it is installed, and has no template to boot")
		} else if err == nil {
			if err = p.probe(ctx, driver); err == nil {
				driver.Close()
				best = cmp.Or(best, c.label)
			}
		}
		p.driver = nil
		find(
			c.label,
			fmt.Sprintf(
				"booted a guest and ran a command in %.1f s (--vm-driver %s)",
				time.Since(started).Seconds(),
				c.driver,
			),
			err,
		)
	}
	return best, ctx.Err()
}

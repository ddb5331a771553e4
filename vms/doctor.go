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

// A Finding is the result of one of Doctor's checks.
type Finding struct {
	Check string `json:"check"`
	OK    bool   `json:"ok"`
	// Detail says what was found. For a failed check, it says how to fix the problem.
	Detail string `json:"detail"`
}

// Doctor tries each driver on this host, and reports each finding as it is made. It returns the driver that "auto"
// would choose, or "" if none works. The function openBaseTree is the same as in Config.
func Doctor(ctx context.Context, openBaseTree func(file string) (sandbox.Tree, error),
	report func(Finding)) (best string, _ error) {
	dir, err := os.MkdirTemp("/var/tmp", "sandbar-doctor-") // /tmp may be in memory, or refuse the jailer's devices
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	p, err := newPool(Config{
		Driver: "auto", Dir: dir, OpenBaseSnapshot: openBaseTree, MemoryLimit: 1 << 30,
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
		const works = "booted a guest and ran a command in %.1f s (--vm-driver %s)"
		find(c.label, fmt.Sprintf(works, time.Since(started).Seconds(), c.driver), err)
	}
	return best, ctx.Err()
}

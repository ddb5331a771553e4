package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/cmd/internal/lab"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func idleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "idle",
		Short: "Measure what a node costs while nobody uses it, and how soon it is ready after a restart",
		Args:  cobra.NoArgs,
	}
	length := cmd.Flags().Duration("for", 30*time.Second, "how long to watch")
	driver := cmd.Flags().String("vm-driver", "none", "for the nodes; their warm guests then count")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		for _, size := range []int{1, 3} {
			if err := measureIdle(cmd.Context(), size, *driver, *length); err != nil {
				return err
			}
		}
		return nil
	}
	return cmd
}

func measureIdle(ctx context.Context, size int, driver string, length time.Duration) error {
	dir, err := os.MkdirTemp("", "sandbar-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	c := lab.New(sandbarPath, dir, os.Stderr)
	defer func() {
		for _, n := range c.Nodes {
			n.Stop(syscall.SIGTERM)
		}
	}()
	for i := range size {
		address, err := lab.FreeAddress()
		if err != nil {
			return err
		}
		c.Add(fmt.Sprint("n", i), fmt.Sprint("r", i), address).Flags = []string{"--vm-driver", driver}
	}
	if err := c.Up(ctx); err != nil {
		return err
	}
	for _, n := range c.Nodes { // Use each node once before measuring it.
		if err := expect(ctx, n.Client, lab.SandboxPath(n.Name)+"/run",
			map[string]any{"code": "require('fs').writeFileSync('f', '1'); 1"}, 1); err != nil {
			return err
		}
	}
	sandbox.Pause(ctx, 15*time.Second) // Let spare workers and guests start.
	var before []cost
	for _, n := range c.Nodes {
		before = append(before, costOf(n.PID()))
	}
	sandbox.Pause(ctx, length)
	for i, n := range c.Nodes {
		now := costOf(n.PID())
		fmt.Printf(
			"%s of %d: %.0f MiB, %.2f%% of a core\n",
			n.Name,
			size,
			now.mib,
			100*(now.cpu-before[i].cpu).Seconds()/length.Seconds(),
		)
	}
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		var took timings
		for i := range 6 {
			n := c.Nodes[i%size]
			n.Stop(signal)
			if err := cmp.Or(took.measure(func() error { return startReady(ctx, n) }), c.Up(ctx)); err != nil {
				return err
			}
		}
		fmt.Printf(
			"  ready again after it was %v: median %.0f ms, worst %.0f ms\n",
			signal,
			took.quantile(0.5),
			took.quantile(1),
		)
	}
	return nil
}

func startReady(ctx context.Context, n *lab.Node) error {
	err := n.Start()
	for deadline := time.Now().Add(time.Minute); err == nil && n.JSON(ctx, "GET", "/readyz", nil, nil) != nil; {
		if !sandbox.Pause(ctx, 5*time.Millisecond) || time.Now().After(deadline) {
			return fmt.Errorf("%s is not ready", n.Name)
		}
	}
	return err
}

// A cost is the proportional memory and the processor time of a process and all its descendants.
type cost struct {
	mib float64
	cpu time.Duration
}

func costOf(pid int) (c cost) {
	all, _ := procfs.AllProcs()
	for _, proc := range all {
		if stat, err := proc.Stat(); err == nil && stat.PPID == pid {
			below := costOf(proc.PID)
			c.mib = c.mib + below.mib
			c.cpu = c.cpu + below.cpu
		} else if proc.PID == pid {
			var used unix.Timespec
			// This is the clock ID that clock_getcpuclockid would return. The counts in /proc are too coarse.
			unix.ClockGettime(int32(^pid<<3|2), &used)
			rollup, _ := proc.ProcSMapsRollup()
			c.mib, c.cpu = c.mib+float64(rollup.Pss)/(1<<20), c.cpu+time.Duration(used.Nano())
		}
	}
	return c
}

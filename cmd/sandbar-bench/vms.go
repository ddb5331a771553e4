package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/cmd/internal/lab"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A vmNode is a node with one driver, and sandboxes of the smallest size.
type vmNode struct {
	*server
	ctx context.Context
}

const vmSamples = 9

func vmsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:       "vms DRIVER...",
		Short:     "Measure starts, wakes, speed and density of microVMs",
		Args:      cobra.MatchAll(cobra.MinimumNArgs(1), cobra.OnlyValidArgs),
		ValidArgs: []string{"firecracker", "qemu", "gvisor"},
	}
	clones := cmd.Flags().Int("clones", 100, "guests to have alive at once")
	postgres := cmd.Flags().String(
		"postgres",
		"",
		`a root with PostgreSQL 15 to measure templates with, as "make bench" builds`,
	)
	onlyTemplates := cmd.Flags().Bool("only-templates", false, "measure nothing else")
	cmd.RunE = func(cmd *cobra.Command, drivers []string) error {
		for _, driver := range drivers {
			fmt.Println(driver + ":")
			var err error
			if *postgres != "" || *onlyTemplates {
				err = measureTemplates(cmd.Context(), driver, *postgres)
			}
			if err == nil && !*onlyTemplates {
				err = withVMs(cmd.Context(), driver, 1, vmNode.pool, vmNode.compute)
			}
			if err == nil && !*onlyTemplates {
				err = withVMs(cmd.Context(), driver, 0, vmNode.starts,
					func(n vmNode) error { return n.density(*clones) })
			}
			if err != nil {
				return fmt.Errorf("%s: %w", driver, err)
			}
		}
		return nil
	}
	return cmd
}

func withVMs(ctx context.Context, driver string, warm int, measures ...func(vmNode) error) error {
	s, err := startSandbar(
		ctx,
		"--vm-driver",
		driver,
		"--warm-vms",
		fmt.Sprint(warm),
		"--egress-allow-private",
		"127.0.0.1",
	)
	if err != nil {
		return err
	}
	defer s.stop()
	err = s.JSON(
		ctx,
		"PUT",
		"/v1/namespaces/default",
		map[string]any{"defaultSpec": map[string]string{"size": "nano", "sleepAfter": "never"}},
		nil,
	)
	for _, measure := range measures {
		if err == nil {
			err = measure(vmNode{s, ctx})
		}
	}
	return err
}

// exec fails unless a command prints want.
func (n vmNode) exec(name, line, want string) error {
	var result sandbox.ExecResult
	err := n.JSON(n.ctx, "POST", lab.SandboxPath(name)+"/exec", sandbox.Exec{Command: line}, &result)
	if err == nil && (result.ExitCode != 0 || strings.TrimSpace(result.Stdout) != want) {
		err = fmt.Errorf("%s: %+v", line, result)
	}
	return err
}

func (n vmNode) hello(name string) error { return n.exec(name, "echo hello", "hello") }
func (n vmNode) do(method, name, route string) error {
	return n.JSON(n.ctx, method, lab.SandboxPath(name)+route, nil, nil)
}

func (n vmNode) metric(name string) (float64, error) {
	return (&lab.Node{Client: n.Client}).Metric(n.ctx, name)
}

// median returns the median time of do. It calls before, which is not timed, ahead of each call of do.
func median(before, do func(i int) error) (float64, error) {
	var times timings
	for i := range vmSamples {
		if err := before(i); err != nil {
			return 0, err
		}
		if err := times.measure(func() error { return do(i) }); err != nil {
			return 0, err
		}
	}
	return times.quantile(0.5), nil
}

func nothing(int) error { return nil }

func (n vmNode) awaitWarm(guests float64) error {
	return lab.Until(n.ctx, 5*time.Minute, func() error {
		if warm, err := n.metric("sandbar_vms_warm"); err != nil || warm < guests {
			return errors.Join(err, errors.New("the pool is not full"))
		}
		return nil
	})
}

func (n vmNode) pool() error {
	name := func(i int) string { return fmt.Sprint("pool-", i) }
	if err := n.hello("first"); err != nil { // The first use of a size makes the warm pool keep VMs of that size.
		return err
	}
	first, err := median(func(i int) error {
		// The pool should have one VM of this size, and one of the default size.
		return errors.Join(n.do("DELETE", name(i-1), ""), n.awaitWarm(2))
	}, func(i int) error { return n.hello(name(i)) })
	time.Sleep(3 * time.Second) // Let the pool fill again.
	warm, failure := median(nothing, func(int) error { return n.hello("first") })
	if err := errors.Join(err, failure); err != nil {
		return err
	}
	fmt.Printf(
		"  warm exec %.1f ms; a new sandbox's first, from the pool, %.1f ms: %.2f times\n",
		warm,
		first,
		first/warm,
	)
	return nil
}

// compute times the same Perl program on the host and in the sandbox, in turn.
func (n vmNode) compute() error {
	const loop, want = `perl -e '$s = ($s + $_ * $_) % 1000003 for 1..10_000_000; print $s > 0 ? "done" : ""'`, "done"
	var host, guest timings
	for began := time.Now(); len(host) < vmSamples && time.Since(began) < time.Minute; {
		err := errors.Join(
			host.measure(exec.CommandContext(n.ctx, "bash", "-c", loop).Run),
			guest.measure(func() error {
				return n.exec("first", loop, want)
			}),
		)
		if err != nil {
			return err
		}
	}
	fmt.Printf(
		"  a loop in perl takes %.0f ms, and on the host %.0f ms: %.2f times\n",
		guest.quantile(0.5),
		host.quantile(0.5),
		guest.quantile(0.5)/host.quantile(0.5),
	)
	return nil
}

// wake times a request that needs the guest and starts no process.
func (n vmNode) wake(name string) (float64, error) {
	return median(func(int) error {
		return n.do("POST", name, "/sleep")
	}, func(int) error { return n.do("GET", name, "/processes") })
}

func (n vmNode) starts() error {
	name := func(i int) string { return fmt.Sprint("start-", i) }
	start, err := median(func(i int) error {
		return n.do("DELETE", name(i-1), "")
	}, func(i int) error { return n.hello(name(i)) })
	wake, failure := n.wake(name(vmSamples - 1))
	boot, unknown := n.metric("sandbar_vm_boot_milliseconds")
	if err := errors.Join(err, failure, unknown, n.do("DELETE", name(vmSamples-1), "")); err != nil {
		return err
	}
	fmt.Printf("  with no pool, a new sandbox's first exec %.0f ms; a wake %.0f ms", start, wake)
	if boot > 0 {
		fmt.Printf("; a cold boot %.0f ms: %.2f and %.2f of that", boot, start/boot, wake/boot)
	}
	fmt.Println()
	return nil
}

func (n vmNode) density(clones int) error {
	name := func(i int) string { return fmt.Sprint("clone-", i) }
	defer each(clones, 4, func(i int) error { return n.do("DELETE", name(i), "") })
	err := errors.Join(
		each(clones, 2, func(i int) error { return n.exec(name(i), fmt.Sprint("echo ", i, " >/dev/shm/mine"), "") }),
		each(clones, 2, func(i int) error { return n.exec(name(i), "echo $(</dev/shm/mine)", fmt.Sprint(i)) }),
	)
	alive, failure := n.metric("sandbar_vms")
	if err := errors.Join(err, failure); err != nil {
		return err
	}
	const rest = 20 * time.Second
	_, before := n.guestsUse()
	time.Sleep(rest)
	pss, after := n.guestsUse()
	if pss == 0 {
		return errors.New("the guests are in no cgroup, so their memory cannot be told; run as root")
	}
	fmt.Printf(
		"  %.0f idle guests alive at once, of %.1f MiB and %.2f%% of a processor each\n",
		alive,
		float64(pss>>20)/alive,
		100*(after-before)/rest.Seconds()/alive,
	)
	return nil
}

// guestsUse returns the memory that the node's VMs hold, and the processor time that they have used.
func (n vmNode) guestsUse() (pss uint64, seconds float64) {
	all, _ := procfs.AllProcs()
	for _, proc := range all { // Every VMM is in one of the node's cgroups, and no worker is.
		if groups, _ := proc.Cgroups(); strings.Contains(fmt.Sprint(groups), "/sandbar-") &&
			proc.PID != n.cmd.Process.Pid {
			rollup, _ := proc.ProcSMapsRollup()
			stat, _ := proc.Stat()
			pss, seconds = pss+rollup.Pss, seconds+stat.CPUTime()
		}
	}
	return pss, seconds
}

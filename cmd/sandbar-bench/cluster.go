package main

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/cmd/internal/lab"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A benchCluster is three nodes with default settings, each in a region of its own.
type benchCluster struct {
	*lab.Cluster
	delay time.Duration // This is added to a round trip between regions.
	scale clusterScale
}

type clusterScale struct {
	kills, sleeping int
	repairMiB       int64
}

// clusterMeasures has the measurements by name. Each gets a new cluster for each delay.
var (
	clusterMeasures = map[string]func(benchCluster, context.Context) error{
		"calls":    benchCluster.calls,
		"failover": benchCluster.failovers,
		"drain":    benchCluster.drain,
		"commits":  benchCluster.commits,
		"names":    benchCluster.names,
		"repair":   benchCluster.repair,
		"sleeping": benchCluster.sleeping,
	}
	clusterOrder = []string{"calls", "failover", "drain", "commits", "names", "repair", "sleeping"}
)

func clusterCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:       "cluster [" + strings.Join(clusterOrder, "|") + "]...",
		Short:     "Measure three nodes in three regions, on loopback and with delay",
		Args:      cobra.OnlyValidArgs,
		ValidArgs: slices.Sorted(maps.Keys(clusterMeasures)),
	}
	var scale clusterScale
	delays := cmd.Flags().DurationSlice(
		"round-trip",
		[]time.Duration{0, 80 * time.Millisecond},
		"between regions, through a UDP relay; 0 is plain loopback",
	)
	cmd.Flags().IntVar(&scale.kills, "kills", 5, "times to kill an owner that leads, and one that does not")
	cmd.Flags().IntVar(&scale.sleeping, "sleeping", 1_000_000, "sandboxes to compare with 10,000")
	cmd.Flags().Int64Var(&scale.repairMiB, "repair-mib", 5<<10, "size of the files to repair")
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		if len(names) == 0 {
			names = clusterOrder
		}
		for _, name := range names {
			for i, delay := range *delays {
				if name == "sleeping" && i > 0 {
					continue // This measurement compares two sizes, and a delay would only hide the difference.
				}
				fmt.Printf("%s, %v between regions:\n", name, delay)
				if err := withCluster(cmd.Context(), delay, scale, clusterMeasures[name]); err != nil {
					return fmt.Errorf("%s: %w", name, err)
				}
			}
		}
		return nil
	}
	return cmd
}

func withCluster(
	ctx context.Context,
	delay time.Duration,
	scale clusterScale,
	measure func(benchCluster, context.Context) error,
) error {
	dir, err := os.MkdirTemp("", "sandbar-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	t := benchCluster{lab.New(sandbarPath, dir, os.Stderr), delay, scale}
	defer t.Kill()
	for _, region := range []string{"a", "b", "c"} {
		address, err := lab.FreeAddress()
		if err != nil {
			return err
		}
		if n := t.Add(region+"-1", region, address); delay > 0 {
			r, err := startRelay(address, delay)
			if err != nil {
				return err
			}
			defer r.stop()
			n.Advertise = r.address()
		}
	}
	if err := t.Up(ctx); err != nil {
		return err
	}
	return measure(t, ctx)
}

// roles returns the Raft leader and the two followers.
func (t benchCluster) roles(ctx context.Context) (leader *lab.Node, followers []*lab.Node, err error) {
	status, err := t.Nodes[0].Status(ctx)
	if leader = t.Named(status.Leader); leader == nil {
		return nil, nil, fmt.Errorf("the cluster has no leader (%v)", err)
	}
	return leader, slices.DeleteFunc(slices.Clone(t.Nodes), func(n *lab.Node) bool { return n == leader }), nil
}

// place creates a sandbox on the given node, with a file that holds the sandbox's name.
func place(ctx context.Context, on *lab.Node, name string) error {
	var made sandbox.Sandbox
	if err := on.JSON(ctx, "PUT", lab.SandboxPath(name), nil, &made); err != nil {
		return err
	}
	if made.Node != on.Name {
		return fmt.Errorf("%s was placed on %s, not %s", name, made.Node, on.Name)
	}
	return on.Write(ctx, name, "f", strings.NewReader(name))
}

func holds(ctx context.Context, through *lab.Node, name, want string) error {
	got, err := through.Read(ctx, name, "f")
	if err == nil && got != want {
		err = fmt.Errorf("%s holds %.40q, not %.40q", name, got, want)
	}
	return err
}

// calls times runs, sent alternately to the owner and to another node, and then times writes. The owner is not the Raft
// leader, which is the slower case.
func (t benchCluster) calls(ctx context.Context) error {
	_, followers, err := t.roles(ctx)
	if err != nil {
		return err
	}
	owner := followers[0]
	other := followers[1]
	roundTrip, err := bareRoundTrip(t.delay)
	if err == nil {
		err = place(ctx, owner, "s")
	}
	var direct, forwarded, writes timings
	samples := 2000
	if t.delay > 0 {
		samples = 100
	}
	for i := 0; i < samples && err == nil; i++ {
		call := func(n *lab.Node) func() error {
			return func() error {
				return expect(
					ctx,
					n.Client,
					lab.SandboxPath("s")+"/run",
					map[string]any{"code": fmt.Sprint(i, " + 1")},
					i+1,
				)
			}
		}
		time.Sleep(t.delay) // Wait, so that the owner is equally idle before both kinds of call.
		if err = direct.measure(call(owner)); err == nil {
			err = forwarded.measure(call(other))
		}
	}
	for i := 0; i < min(samples, 500) && err == nil; i++ {
		err = writes.measure(func() error { return owner.Write(ctx, "s", "f", strings.NewReader(fmt.Sprint(i))) })
	}
	if err != nil {
		return err
	}
	at := direct.quantile(0.5)
	through := forwarded.quantile(0.5)
	write := writes.quantile(0.5)
	fmt.Printf(
		"  call, median: %.2f ms at the owner, %.2f ms through another node: one round trip of %.2f ms, plus %.2f ms\n",
		at,
		through,
		roundTrip,
		through-at-roundTrip,
	)
	fmt.Printf(
		"  confirmed write at the owner: median %.1f ms, which is three round trips plus %.1f ms; p99 %.1f ms\n",
		write,
		write-3*roundTrip,
		writes.quantile(0.99),
	)
	return nil
}

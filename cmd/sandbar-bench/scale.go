package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/sandbar-edge/sandbar/cmd/internal/lab"
)

// commits has each of 1,000 sandboxes write a small file repeatedly, first at its owner and then through any node. A
// sandbox has one write in progress at a time, so each write is a commit of its own.
func (t benchCluster) commits(ctx context.Context) error {
	const sandboxes, period = 1000, 10 * time.Second
	name := func(i int) string { return fmt.Sprint("s-", i) }
	if err := each(sandboxes, 200, func(i int) error { return place(ctx, t.Nodes[i%3], name(i)) }); err != nil {
		return err
	}
	for round, target := range []string{"its owner", "any node"} {
		started := time.Now()
		counts := make([]int, sandboxes)
		err := each(sandboxes, sandboxes, func(i int) error {
			for ; time.Since(started) < period; counts[i]++ {
				through := t.Nodes[i%3]
				if round > 0 {
					through = t.Nodes[rand.N(3)]
				}
				if err := through.Write(ctx, name(i), "f",
					strings.NewReader(fmt.Sprint(round, counts[i]))); err != nil {
					return err
				}
			}
			return nil
		})
		took := time.Since(started)
		total := 0
		for _, count := range counts {
			total += count
		}
		if err := errors.Join(err, each(sandboxes, 200, func(i int) error {
			return holds(ctx, t.Nodes[0], name(i), fmt.Sprint(round, counts[i]-1))
		})); err != nil {
			return err
		}
		fmt.Printf("  %.0f commits a second, each sent to %s\n", float64(total)/took.Seconds(), target)
	}
	return nil
}

func sleeperName(i int) string { return fmt.Sprintf("user-%08x", uint32(i)*2654435761) }

// create creates the sandboxes that are numbered from first up to end, and returns how many it created a second.
func (t benchCluster) create(ctx context.Context, first, end int) (float64, error) {
	started := time.Now()
	err := each(end-first, 600, func(i int) error {
		response, err := t.Nodes[i%3].Send(ctx, "PUT", lab.SandboxPath(sleeperName(first+i)), nil)
		if err != nil {
			return err
		}
		io.Copy(io.Discard, response.Body)
		if response.StatusCode != 201 {
			err = errors.New(response.Status)
		}
		return errors.Join(err, response.Body.Close())
	})
	return float64(end-first) / time.Since(started).Seconds(), err
}

func (t benchCluster) names(ctx context.Context) error {
	rate, err := t.create(ctx, 0, 30_000)
	if err == nil {
		fmt.Printf("  %.0f new names a second\n", rate)
	}
	return err
}

// sleeping compares a cluster that has many sleeping sandboxes with the same cluster when it had 10,000.
func (t benchCluster) sleeping(ctx context.Context) error {
	t.scale.kills = min(t.scale.kills, 3)
	if err := t.Nodes[0].JSON(ctx, "PUT", "/v1/namespaces/default",
		map[string]int{"maxSandboxes": 2 * max(t.scale.sleeping, 10_000)}, nil); err != nil {
		return err
	}
	had := 0
	for _, count := range []int{10_000, max(t.scale.sleeping, 10_001)} {
		rate, err := t.create(ctx, had, count)
		lapses, failure := t.leaseLapses(ctx)
		had, err = count, errors.Join(err, failure)
		if err != nil {
			return err
		}
		var lookups timings
		for i := 0; i < 10_000 && err == nil; i++ { // This many lookups span several garbage collections.
			err = lookups.measure(func() error {
				return t.Nodes[i%3].JSON(ctx, "GET", lab.SandboxPath(sleeperName(rand.N(count))), nil, nil)
			})
		}
		peak := peakMiB(t.Nodes)
		failovers, failure := t.failover(ctx, true)
		if err := errors.Join(err, failure); err != nil {
			return err
		}
		fmt.Printf(
			"  %d sandboxes, made at %.0f a second with %.0f lease lapses: at most %d MiB in a voter; "+
				"lookup median %.2f ms, p99 %.2f ms; failover of a leading owner, median %.2f s\n",
			count,
			rate,
			lapses,
			max(peak, peakMiB(t.Nodes)),
			lookups.quantile(0.5),
			lookups.quantile(0.99),
			failovers.quantile(0.5)/1000,
		)
	}
	return nil
}

// peakMiB is the largest resident size that any of the nodes' processes has had.
func peakMiB(nodes []*lab.Node) (peak uint64) {
	for _, n := range nodes {
		if proc, err := procfs.NewProc(n.PID()); err == nil {
			status, _ := proc.NewStatus()
			peak = max(peak, status.VmHWM>>20)
		}
	}
	return peak
}

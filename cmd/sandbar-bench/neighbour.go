package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/cmd/internal/lab"
)

func neighbourCommand() *cobra.Command {
	return onNode(
		"neighbour",
		"Time one namespace's runs while another spins, allocates and floods",
		func(ctx context.Context, s *server) error {
			noisy := s.Client
			if err := s.JSON(ctx, "POST", "/v1/tokens", map[string]string{"namespace": "noisy"}, &noisy); err != nil {
				return err
			}
			return besideNoise(ctx, s.Client, noisy)
		},
	)
}

func besideNoise(ctx context.Context, quiet, noisy lab.Client) error {
	rate, err := peak(ctx, quiet)
	if err != nil {
		return err
	}
	kinds := []struct {
		name                   string
		noise                  []string
		all, freshP99, liveP99 timings
		worst                  float64
	}{
		{name: "Alone"},
		{name: "Beside loops, garbage and output", noise: []string{"--hog"}},
		{name: "Beside a flood of requests", noise: []string{"--flood", fmt.Sprint(2 * rate)}},
	}
	calls := 0
	fresh := func() error { return freshRun(ctx, quiet, "") }
	live := func() error {
		calls++
		return expect(ctx, quiet, lab.SandboxPath("box")+"/run", counting(calls), calls)
	}
	for round := range 5 * len(kinds) {
		k := &kinds[round%len(kinds)]
		stop, err := makeNoise(ctx, noisy, k.noise...)
		if err != nil {
			return err
		}
		var every timings
		_, err = paced(0, func() error { return every.measure(fresh) }) // Warm up while the noise builds.
		f, err2 := paced(400, func() error { return every.measure(fresh) })
		l, err3 := paced(400, func() error { return every.measure(live) })
		fmt.Fprintln(os.Stderr, "measured:", k.name)
		if err := errors.Join(err, err2, err3, stop()); err != nil {
			return err
		}
		k.all, k.freshP99, k.liveP99 = append(k.all, f...), append(k.freshP99, f.quantile(0.99)),
			append(k.liveP99, l.quantile(0.99))
		k.worst = max(k.worst, slices.Max(every))
	}
	var lines []series
	for _, k := range kinds {
		ratio := func(t, alone timings) string {
			return fmt.Sprintf(
				"%.2f ms (%.1f to %.1f), %.2f times",
				t.quantile(0.5),
				t.quantile(0),
				t.quantile(1),
				t.quantile(0.5)/alone.quantile(0.5),
			)
		}
		fmt.Printf(
			"%s\n  The median round's p99: fresh %s; live %s\n  The slowest answer: %.0f ms\n",
			k.name,
			ratio(k.freshP99, kinds[0].freshP99),
			ratio(k.liveP99, kinds[0].liveP99),
			k.worst,
		)
		lines = append(lines, k.all.percentiles(k.name))
	}
	return draw("neighbour", "Percentile", "A fresh run, ms", lines...)
}

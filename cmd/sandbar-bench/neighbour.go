package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/sandbar-edge/sandbar/cmd/internal/client"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// hogs are what a bad neighbour runs, each from that many clients for each core.
var hogs = []struct {
	code    string
	clients int
}{
	{"for (;;);", 2},
	{"for (var a = []; ; a.push({ a })) if (a.length > 1e6) a = []", 1},
	{"for (;;) console.log('flood'.repeat(99))", 1},
	{"1", 16},
}

func neighbourCommand() *cobra.Command {
	return onNode("neighbour", "Time one namespace's runs while another spins, allocates and floods", func(ctx context.Context, s *server) error {
		noisy := s.Client
		if err := s.JSON(ctx, "POST", "/v1/tokens", map[string]string{"namespace": "noisy"}, &noisy); err != nil {
			return err
		}
		return besideNoise(ctx, s.Client, noisy)
	})
}

// A noise lasts until its context ends, and then says what it did, or fails if that was little.
type noise func(context.Context, client.Client) (string, error)

func besideNoise(ctx context.Context, quiet, noisy client.Client) error {
	rate, err := peak(ctx, quiet)
	if err != nil {
		return err
	}
	kinds := []struct {
		name                   string
		noise                  noise
		all, freshP99, liveP99 timings
		worst                  float64
	}{
		{name: "Alone", noise: func(context.Context, client.Client) (string, error) { return "", nil }},
		{name: "Beside loops, garbage and output", noise: hog},
		{name: "Beside a flood of requests", noise: flood(2 * rate)},
	}
	calls := 0
	fresh := func() error { return freshRun(ctx, quiet, "") }
	live := func() error { calls++; return expect(ctx, quiet, client.Sandbox("box")+"/run", counting(calls), calls) }
	for round := range 5 * len(kinds) {
		k := &kinds[round%len(kinds)]
		lasting, stop := context.WithCancel(ctx)
		var making errgroup.Group
		var did string
		making.Go(func() (err error) { did, err = k.noise(lasting, noisy); return err })
		var onset timings
		for began := time.Now(); time.Since(began) < time.Second && err == nil; time.Sleep(20 * time.Millisecond) {
			err = onset.measure(fresh)
		}
		f, err2 := paced(400, fresh)
		l, err3 := paced(400, live)
		stop()
		if err := errors.Join(err, err2, err3, making.Wait()); err != nil {
			return err
		}
		k.all, k.freshP99, k.liveP99 = append(k.all, f...), append(k.freshP99, f.quantile(0.99)), append(k.liveP99, l.quantile(0.99))
		k.worst = slices.Max(slices.Concat(onset, f, l, timings{k.worst}))
		fmt.Fprintln(os.Stderr, "measured:", k.name, did)
	}
	var lines []series
	for _, k := range kinds {
		ratio := func(t, alone timings) string {
			return fmt.Sprintf("%.2f ms (%.1f to %.1f), %.2f times", t.quantile(0.5), t.quantile(0), t.quantile(1), t.quantile(0.5)/alone.quantile(0.5))
		}
		fmt.Printf("%s\n  The median round's p99: fresh %s; live %s\n  The slowest answer: %.0f ms\n", k.name, ratio(k.freshP99, kinds[0].freshP99), ratio(k.liveP99, kinds[0].liveP99), k.worst)
		lines = append(lines, k.all.percentiles(k.name))
	}
	return draw("neighbour", "Percentile", "A fresh run, ms", lines...)
}

func hog(ctx context.Context, c client.Client) (string, error) {
	var all sync.WaitGroup
	var runs, cpuMicroseconds atomic.Int64
	began := time.Now()
	for _, h := range hogs {
		for range h.clients * runtime.NumCPU() {
			all.Go(func() {
				for ctx.Err() == nil {
					var result sandbox.Result // most end badly
					if c.JSON(ctx, "POST", "/v1/run", map[string]any{"code": h.code, "timeoutMs": 2000}, &result) == nil {
						runs.Add(1)
						cpuMicroseconds.Add(int64(1000 * result.Usage.CPUMs))
					}
				}
			})
		}
	}
	all.Wait()
	share := float64(cpuMicroseconds.Load()) / float64(time.Since(began).Microseconds()) / float64(runtime.NumCPU())
	did := fmt.Sprintf("(%d runs, whose code took %.0f%% of the machine)", runs.Load(), 100*share)
	if share < 0.25 {
		return "", errors.New("the noise was too little " + did)
	}
	return did, nil
}

func flood(rate float64) noise {
	return func(ctx context.Context, c client.Client) (string, error) {
		o, err := offer(ctx, c, rate)
		if err == nil && o.refused == 0 {
			err = errors.New("the flood was too little to be refused")
		}
		return fmt.Sprintf("(%.0f served and %.0f refused a second)", o.served, o.refused), err
	}
}

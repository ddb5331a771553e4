package main

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/cmd/internal/client"
)

// noises are what a bad neighbour runs, each from that many clients for each core.
var noises = []struct {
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

func besideNoise(ctx context.Context, quiet, noisy client.Client) error {
	var fresh, live [2]timings
	calls := 0
	for round := range 6 {
		stop := func() {}
		if round%2 == 1 {
			stop = makeNoise(ctx, noisy)
		}
		time.Sleep(2 * time.Second)
		f, err := paced(400, func() error { return freshRun(ctx, quiet, "") })
		var l timings
		if err == nil {
			l, err = paced(400, func() error { calls++; return expect(ctx, quiet, client.Sandbox("box")+"/run", counting(calls), calls) })
		}
		if stop(); err != nil {
			return err
		}
		fresh[round%2], live[round%2] = append(fresh[round%2], f...), append(live[round%2], l...)
	}
	for name, t := range map[string][2]timings{"A fresh run": fresh, "A call to a live sandbox": live} {
		fmt.Printf("%s: median %.2f ms alone and %.2f beside the noise; p99 %.2f and %.2f ms, %.2f times\n",
			name, t[0].quantile(0.5), t[1].quantile(0.5), t[0].quantile(0.99), t[1].quantile(0.99), t[1].quantile(0.99)/t[0].quantile(0.99))
	}
	return draw("neighbour", "Percentile", "A fresh run, ms", fresh[0].percentiles("Alone"), fresh[1].percentiles("Beside the noise"))
}

func makeNoise(ctx context.Context, c client.Client) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var all sync.WaitGroup
	for _, noise := range noises {
		for range noise.clients * runtime.NumCPU() {
			all.Go(func() {
				for ctx.Err() == nil {
					c.JSON(ctx, "POST", "/v1/run", map[string]any{"code": noise.code, "timeoutMs": 2000}, nil) // most end badly
				}
			})
		}
	}
	return func() { cancel(); all.Wait() }
}

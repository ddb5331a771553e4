package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/cmd/internal/lab"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// hogs is the code that a noisy neighbour runs, each with the number of clients for each core.
var hogs = []struct {
	code    string
	clients int
}{
	{"for (;;);", 2},
	{"for (var a = []; ; a.push({ a })) if (a.length > 1e6) a = []", 1},
	{"for (;;) console.log('flood'.repeat(99))", 1},
	{"1", 16},
}

// noiseCommand makes the noise in a separate process. In the same process, the timed calls would queue behind the
// noise's goroutines.
func noiseCommand() *cobra.Command {
	var hogging bool
	var rate float64
	command := &cobra.Command{
		Use: "noise", Short: "Be a bad neighbour until interrupted", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c := lab.Client{URL: os.Getenv("SANDBAR_URL"), Token: os.Getenv("SANDBAR_TOKEN")}
			if hogging {
				return hog(cmd.Context(), c)
			}
			return flood(cmd.Context(), c, rate)
		},
	}
	command.Flags().BoolVar(&hogging, "hog", false, "spin, allocate and print")
	command.Flags().Float64Var(&rate, "flood", 0, "fresh runs a second")
	command.MarkFlagsOneRequired("hog", "flood")
	return command
}

// makeNoise starts the noise command with the given flags, and does nothing if there are none. Calling stop fails if
// the command made too little noise.
func makeNoise(ctx context.Context, c lab.Client, flags ...string) (stop func() error, _ error) {
	if len(flags) == 0 {
		return func() error { return nil }, nil
	}
	cmd := exec.CommandContext(ctx, "/proc/self/exe", append([]string{"noise"}, flags...)...)
	cmd.Env = append(os.Environ(), "SANDBAR_URL="+c.URL, "SANDBAR_TOKEN="+c.Token)
	cmd.Stdout = os.Stderr
	cmd.Stderr = os.Stderr
	return func() error {
		cmd.Process.Signal(os.Interrupt)
		return cmd.Wait()
	}, cmd.Start()
}

func hog(ctx context.Context, c lab.Client) error {
	var all sync.WaitGroup
	var runs, cpuMicroseconds atomic.Int64
	began := time.Now()
	for _, h := range hogs {
		for range h.clients * runtime.NumCPU() {
			all.Go(func() {
				for ctx.Err() == nil {
					var result sandbox.Result // Most of these runs hit a limit.
					if c.JSON(ctx, "POST", "/v1/run", map[string]any{"code": h.code, "timeoutMs": 2000},
						&result) == nil {
						runs.Add(1)
						cpuMicroseconds.Add(int64(1000 * result.Usage.CPUMs))
					}
				}
			})
		}
	}
	all.Wait()
	share := float64(cpuMicroseconds.Load()) / float64(time.Since(began).Microseconds()) / float64(runtime.NumCPU())
	fmt.Printf("  %d runs, whose code took %.0f%% of the machine\n", runs.Load(), 100*share)
	if share < 0.25 {
		return errors.New("the noise was too little")
	}
	return nil
}

func flood(ctx context.Context, c lab.Client, rate float64) error {
	o, err := offer(ctx, c, rate)
	if err == nil && o.refused == 0 {
		err = errors.New("the flood was too little to be refused")
	}
	fmt.Printf("  %.0f served and %.0f refused a second\n", o.served, o.refused)
	return err
}

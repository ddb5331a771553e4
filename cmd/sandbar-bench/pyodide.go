package main

import (
	"context"
	"fmt"
	"os/exec"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/cmd/internal/lab"
)

func pyodideCommand() *cobra.Command {
	return onNode("pyodide", "Time Python in isolates, beside the host's own", pyodide)
}

func pyodide(ctx context.Context, s *server) (err error) {
	var first, next, warm, live, loop, hostStart, hostLoop timings
	run := func(t *timings, c lab.Client, box int, code string, want int) {
		if err == nil {
			err = t.measure(func() error {
				return expect(
					ctx,
					c,
					lab.SandboxPath(fmt.Sprint("box-", box))+"/run",
					map[string]any{"code": code, "language": "python", "tier": "isolate"},
					want,
				)
			})
		}
	}
	host := func(t *timings, code string) {
		if err == nil {
			err = t.measure(exec.CommandContext(ctx, "/usr/bin/python3", "-c", code).Run)
		}
	}
	other := s.Client
	err = s.JSON(ctx, "POST", "/v1/tokens", map[string]string{"namespace": "other"}, &other)
	run(&first, s.Client, 0, "6 * 7", 42)
	if err != nil {
		return err
	}
	time.Sleep(time.Duration(2*first.quantile(0.5)) * time.Millisecond) // Let the node start its spare worker.
	run(&next, other, 0, "6 * 7", 42)
	time.Sleep(time.Duration(2*first.quantile(0.5)) * time.Millisecond)
	const boxes, sum = 9, "sum(i & 1 for i in range(5_000_000))"
	before, _ := s.memoryKiB()
	for box := range boxes {
		run(&warm, s.Client, 1+box, "6 * 7", 42)
		time.Sleep(time.Second) // Let the node prepare the next interpreter.
		host(&hostStart, "6 * 7")
	}
	after, _ := s.memoryKiB()
	for i := range 200 {
		run(&live, s.Client, 0, fmt.Sprint(i), i)
	}
	for range 3 {
		run(&loop, s.Client, 0, sum, 2_500_000)
		host(&hostLoop, sum)
	}
	if err == nil {
		fmt.Printf("The node's first cell: %.0f ms; the next namespace's: %.0f ms\n", first[0], next[0])
		fmt.Printf(
			"A new sandbox's: %.1f ms, %.2f of a start of the host's Python; a later cell: %.2f ms\n",
			warm.quantile(0.5),
			warm.quantile(0.5)/hostStart.quantile(0.5),
			live.quantile(0.5),
		)
		fmt.Printf(
			"A loop: %.1f times the host's; each interpreter: %.0f MiB\n",
			loop.quantile(0.5)/hostLoop.quantile(0.5),
			(after-before)/boxes/1024,
		)
	}
	return err
}

package main

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"sync/atomic"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/cmd/internal/lab"
)

// A contender is one side of the comparison: a Sandbar node, or one workerd process for each core.
type contender struct {
	servers []*server
	workerd bool
	paced   *timings // The time of every fresh run that was made at 50 a second.
}

// serial is a counter that makes each request's source unique. turns spreads requests over workerd's processes.
var serial, turns atomic.Int64

// freshCode returns source that no run has had before, and the result that the source should give. The prefix goes
// before the last expression.
func freshCode(prefix string) (code string, want int) {
	n := int(serial.Add(1))
	return fmt.Sprintf("const xs = [1, 2, 3].map((x) => x * %d);\n%sxs.reduce((a, b) => a + b)", n, prefix), 6 * n
}

func freshRun(ctx context.Context, c lab.Client, prefix string) error {
	code, want := freshCode(prefix)
	return expect(ctx, c, "/v1/run", map[string]any{"code": code}, want)
}

// fresh runs new source in a new isolate.
func (c contender) fresh(ctx context.Context) error {
	if c.workerd {
		return freshRun(ctx, c.servers[int(turns.Add(1))%len(c.servers)].Client, "return ")
	}
	return freshRun(ctx, c.servers[0].Client, "")
}

// paced makes 50 calls a second, and returns the times of n calls that follow the warm-up.
func paced(n int, do func() error) (t timings, _ error) {
	pace := time.NewTicker(time.Second / 50)
	defer pace.Stop()
	for range warmUp + n {
		<-pace.C
		if err := t.measure(do); err != nil {
			return nil, err
		}
	}
	t = t[warmUp:]
	// A stall delays the calls behind it, which would have waited too. Count those calls as well.
	for _, ms := range t {
		for ms -= 20; ms > 20; ms -= 20 {
			t = append(t, ms)
		}
	}
	return t, nil
}

// live makes one call to a named isolate, whose variable counts the calls. The number of this call is call.
func (c contender) live(ctx context.Context, box, call int) error {
	to := c.servers[box%len(c.servers)].Client
	name := fmt.Sprint("box-", box)
	if c.workerd {
		return expect(ctx, to, "/", map[string]any{"name": name, "code": "return count += input", "input": 1}, call)
	}
	return expect(ctx, to, lab.SandboxPath(name)+"/run", counting(call), call)
}

// counting returns new source that declares a variable on the first call, and adds one to it on each later call.
func counting(call int) map[string]any {
	if call == 1 {
		return map[string]any{"code": fmt.Sprintf("let count = 1, mark = %d; count", serial.Add(1))}
	}
	return map[string]any{"code": fmt.Sprintf("mark = %d; count += 1", serial.Add(1))}
}

func (c contender) memoryKiB() (total float64, err error) {
	time.Sleep(2 * time.Second) // Let the pools fill, and garbage be collected.
	for _, s := range c.servers {
		used, err := s.memoryKiB()
		if err != nil {
			return 0, err
		}
		total += used
	}
	return total, nil
}

// A trial measures one contender for one round, and returns a figure for each row.
type trial struct {
	rows   []string
	rounds int
	run    func(ctx context.Context, c contender, round int) ([]float64, error)
}

// warmUp is far more runs than a pool has isolates, so that neither side gains from isolates that it made in advance.
const warmUp = 50

var trials = []trial{
	{[]string{"Fresh isolate at 50 requests/s, median ms", "Fresh isolate at 50 requests/s, p99 ms"}, 5,
		func(ctx context.Context, c contender, _ int) ([]float64, error) {
			t, err := paced(300, func() error { return c.fresh(ctx) })
			if err != nil {
				return nil, err
			}
			*c.paced = append(*c.paced, t...)
			return []float64{t.quantile(0.5), t.quantile(0.99)}, nil
		}},
	{[]string{"Fresh runs/s, saturated"}, 15,
		func(ctx context.Context, c contender, _ int) ([]float64, error) {
			runs := 200 * runtime.NumCPU()
			clients := 4 * runtime.NumCPU()
			fresh := func(int) error { return c.fresh(ctx) }
			if err := each(warmUp*runtime.NumCPU(), clients, fresh); err != nil {
				return nil, err
			}
			started := time.Now()
			err := each(runs, clients, fresh)
			return []float64{float64(runs) / time.Since(started).Seconds()}, err
		}},
	{[]string{"Call to a live sandbox, median ms"}, 15,
		func(ctx context.Context, c contender, round int) ([]float64, error) {
			var t timings
			err := each(1000, 1, func(i int) error {
				return t.measure(func() error { return c.live(ctx, round, i+1) })
			})
			return []float64{t[len(t)/4:].quantile(0.5)}, err
		}},
	{[]string{"Memory per live isolate, KiB"}, 1,
		func(ctx context.Context, c contender, _ int) ([]float64, error) {
			const boxes = 2000
			before, err := c.memoryKiB()
			for call := 1; call <= 2 && err == nil; call++ {
				err = each(boxes, 4, func(i int) error { return c.live(ctx, i, call) })
			}
			if err != nil {
				return nil, err
			}
			after, err := c.memoryKiB()
			return []float64{(after - before) / boxes}, err
		}},
}

// compare starts both contenders afresh and lets them take turns. It returns, for
// each contender and row, the figure of every round.
func (t trial) compare(ctx context.Context, paced *[2]timings) (figures [2][]timings, err error) {
	contenders := [2]contender{{paced: &paced[0]}, {workerd: true, paced: &paced[1]}}
	for i := range 1 + runtime.NumCPU() {
		start := startSandbar
		c := &contenders[0]
		if i > 0 {
			start = startWorkerd
			c = &contenders[1]
		}
		s, err := start(ctx)
		if err != nil {
			return figures, err
		}
		defer s.stop()
		c.servers = append(c.servers, s)
	}
	figures = [2][]timings{make([]timings, len(t.rows)), make([]timings, len(t.rows))}
	for round := range t.rounds {
		for i, c := range contenders {
			measured, err := t.run(ctx, c, round)
			if err != nil {
				return figures, err
			}
			for row, figure := range measured {
				figures[i][row] = append(figures[i][row], figure)
			}
		}
	}
	return figures, nil
}

func isolatesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "isolates", Short: "Compare isolates with workerd's, side by side over HTTP", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
			defer out.Flush()
			fmt.Fprintf(
				out,
				"On %d cores\tSandbar\tworkerd\tSandbar ÷ workerd\tThe middle half of the rounds\n",
				runtime.NumCPU(),
			)
			var paced [2]timings
			for _, t := range trials {
				fmt.Fprintln(os.Stderr, "measuring:", t.rows[0])
				figures, err := t.compare(cmd.Context(), &paced)
				if err != nil {
					return err
				}
				for row, name := range t.rows {
					ours := figures[0][row]
					theirs := figures[1][row]
					var ratios timings // Each ratio compares neighbouring turns, because a machine's speed drifts.
					for round := range ours {
						ratios = append(ratios, ours[round]/theirs[round])
					}
					fmt.Fprintf(
						out,
						"%s\t%.2f\t%.2f\t%.2f\t%.2f to %.2f\n",
						name,
						ours.quantile(0.5),
						theirs.quantile(0.5),
						ratios.quantile(0.5),
						ratios.quantile(0.25),
						ratios.quantile(0.75),
					)
				}
			}
			return draw(
				"fresh",
				"Percentile",
				"A fresh run, ms",
				paced[0].percentiles("Sandbar"),
				paced[1].percentiles("workerd"),
			)
		},
	}
	cmd.Flags().StringVar(&workerdPath, "workerd", findProgram("workerd"), "the workerd binary")
	return cmd
}

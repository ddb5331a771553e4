package main

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// hostile has code that must be stopped, by its timeout in milliseconds. Code that fills the heap gets enough time to
// do so.
var hostile = map[int][]string{1000: {
	"for (;;);",
	"for (;;) await 0",
	"/(a+)+$/.test('a'.repeat(99) + '!')",
	"new Array(2 ** 32 - 1).indexOf(1)",
	"(function f() { f() })()",
	"for (;;) setTimeout(() => {}, 1)",
	"(function f() { setTimeout(f); setTimeout(f) })()",
	"for (;;) console.log('flood')",
	"await new Promise(() => {})",
	"Promise.reject(1); 2",
}, 10_000: {
	"for (const a = [];;) a.push({ a })",
	"new Array(1e9).fill(0)",
	"'x'.repeat(2e8).split('')",
	"for (const a = [];;) a.push(new Uint8Array(1e7).fill(1))",
	"for (const m = new WebAssembly.Memory({ initial: 1 });;) m.grow(100)",
}}

func limitsCommand() *cobra.Command {
	return onNode(
		"limits",
		"Time the answers to hostile code under the default memory limit",
		func(ctx context.Context, s *server) error {
			out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
			defer out.Flush()
			for _, limit := range slices.Sorted(maps.Keys(hostile)) {
				for _, code := range hostile[limit] {
					var t timings
					var result sandbox.Result
					err := t.measure(func() error {
						return s.JSON(
							ctx,
							"POST",
							"/v1/sandboxes/hostile/run",
							sandbox.Run{Code: code, TimeoutMs: limit},
							&result,
						)
					})
					if err != nil || result.Error == nil {
						return fmt.Errorf("%s was not stopped (%v)", code, err)
					}
					fmt.Fprintf(out, "%.0f of %d ms\t%s\t%s\n", t[0], limit, result.Error.Code, code)
				}
			}
			return nil
		},
	)
}

package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"

	"github.com/spf13/cobra"
)

// sdksCommand runs a small program for each SDK. That program makes the same run in several ways in turn, with and
// without the SDK, and prints the milliseconds that each run took.
func sdksCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sdks",
		Short: `Measure what each SDK adds to a bare request. Run it in the repository, after "make sdks"`,
		Args:  cobra.NoArgs,
	}
	rounds := cmd.Flags().String("rounds", "3000", "requests of each kind")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		s, err := startSandbar(cmd.Context())
		if err != nil {
			return err
		}
		defer s.stop()
		for _, program := range [][]string{
			{"TypeScript", "node", "sdk/typescript/bench/overhead.js"},
			{"Python", "bin/venv/bin/python", "sdk/python/bench/overhead.py", "sync"},
			{"Python, async", "bin/venv/bin/python", "sdk/python/bench/overhead.py", "async"},
			{"Go", "go", "run", "-C", "sdk/go", "./internal/overhead"},
		} {
			var ways map[string]timings
			run := exec.CommandContext(cmd.Context(), program[1], program[2:]...)
			run.Env = append(
				os.Environ(),
				"SANDBAR_URL="+s.URL,
				"SANDBAR_TOKEN="+s.Token,
				"ROUNDS="+*rounds,
				"PYTHONPATH=sdk/python/src",
			)
			run.Stderr = os.Stderr
			out, err := run.Output()
			if err == nil {
				err = json.Unmarshal(bytes.TrimSpace(out), &ways)
			}
			if err != nil {
				return fmt.Errorf("%s: %w", program[0], err)
			}
			sdk := ways["sdk"].quantile(0.5)
			fmt.Printf("%s: %.2f ms\n", program[0], sdk)
			delete(ways, "sdk")
			for _, bare := range slices.Sorted(maps.Keys(ways)) {
				took := ways[bare].quantile(0.5)
				fmt.Printf("  %+.2f ms on %s (%.2f ms): %.2f times\n", sdk-took, bare, took, sdk/took)
			}
		}
		return nil
	}
	return cmd
}

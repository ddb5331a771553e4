// Command sandbar-bench measures nodes that it starts on this machine.
package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spf13/cobra"
)

// These are the paths of the programs that are measured.
var sandbarPath, workerdPath string

func main() {
	root := &cobra.Command{Use: "sandbar-bench", Short: "Measure Sandbar on this machine", SilenceUsage: true}
	root.PersistentFlags().StringVar(&sandbarPath, "sandbar", findProgram("sandbar"), "the sandbar binary")
	root.PersistentFlags().StringVar(&plotsDir, "plots", "", "a directory for plots")
	root.AddCommand(agentCommand(), isolatesCommand(), loadCommand(), pyodideCommand(), neighbourCommand(),
		noiseCommand(), idleCommand(), densityCommand(), filesCommand(), limitsCommand(), clusterCommand(),
		vmsCommand(), terminalsCommand(), egressCommand(), sdksCommand(), interpreterCommand())
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if root.ExecuteContext(ctx) != nil {
		os.Exit(1)
	}
}

// findProgram prefers a program in the same directory as this executable to a program on the PATH.
func findProgram(name string) string {
	self, _ := os.Executable()
	if path, err := exec.LookPath(filepath.Join(filepath.Dir(self), name)); err == nil {
		return path
	}
	return name
}

// timings are durations in milliseconds.
type timings []float64

func (t *timings) measure(do func() error) error {
	started := time.Now()
	err := do()
	*t = append(*t, float64(time.Since(started).Microseconds())/1000)
	return err
}

func (t timings) quantile(q float64) float64 {
	return slices.Sorted(slices.Values(t))[int(q*float64(len(t)-1))]
}

// each calls do for 0 to n-1, from several goroutines, until one call fails.
func each(n, goroutines int, do func(i int) error) error {
	var next atomic.Int64
	var failure atomic.Pointer[error]
	var all sync.WaitGroup
	for range goroutines {
		all.Go(func() {
			for i := int(next.Add(1)) - 1; i < n && failure.Load() == nil; i = int(next.Add(1)) - 1 {
				if err := do(i); err != nil {
					failure.CompareAndSwap(nil, new(fmt.Errorf("request %d: %w", i, err)))
				}
			}
		})
	}
	all.Wait()
	if err := failure.Load(); err != nil {
		return *err
	}
	return nil
}

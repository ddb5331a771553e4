package isolates

import (
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/cgroup"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func TestNamespacesShareABusyNodeEqually(t *testing.T) {
	p, err := Start(Config{Log: slog.Default(), Cgroup: cgroup.NameFor(t.TempDir())})
	if err != nil {
		t.Fatal(err)
	}
	defer p.Close()
	var all sync.WaitGroup
	spin := func(namespace string, isolates int) *atomic.Int64 {
		var cpuMs atomic.Int64
		for range isolates * runtime.NumCPU() {
			all.Go(func() {
				result, _ := p.RunOnce(t.Context(), Tenant{Namespace: namespace}, Job{Run: sandbox.Run{Code: "for (;;);", TimeoutMs: 3000}})
				cpuMs.Add(int64(result.Usage.CPUMs))
			})
		}
		return &cpuMs
	}
	modest, greedy := spin("modest", 1), spin("greedy", 10)
	// By threads it would have a tenth as much, and both start out so.
	if all.Wait(); modest.Load() <= greedy.Load()/4 {
		t.Errorf("one namespace had %d ms, and one with ten times the isolates %d", modest.Load(), greedy.Load())
	}
	t.Log(modest.Load(), greedy.Load())
}

package isolates

import (
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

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

func TestOnlyANamespaceThatIsBusyAloneIsAHog(t *testing.T) {
	s := &shares{}
	busy := shareEvery * time.Duration(runtime.GOMAXPROCS(0))
	for i, step := range []struct {
		a, b time.Duration
		hog  string
	}{{busy / 4, 0, ""}, {busy, busy / 100, "a"}, {busy / 2, busy / 2, ""}, {0, busy, "b"}, {busy, 0, "a"}, {0, 0, ""}} {
		if s.findHog(map[string]time.Duration{"a": step.a, "b": step.b}); s.hog != step.hog || s.hogFor > 1 && i > 0 {
			t.Errorf("step %d: %q for %d periods, not %q", i, s.hog, s.hogFor, step.hog)
		}
	}
}

func TestAHogHasItsShareAgainBesideABusyNamespace(t *testing.T) {
	p, err := Start(Config{Log: slog.Default(), Cgroup: cgroup.NameFor(t.TempDir())})
	if err != nil {
		t.Fatal(err)
	}
	defer p.Close()
	var all sync.WaitGroup
	spin := func(namespace, code string) *atomic.Int64 {
		var cpuMs atomic.Int64
		for range runtime.NumCPU() {
			all.Go(func() {
				result, _ := p.RunOnce(t.Context(), Tenant{Namespace: namespace}, Job{Run: sandbox.Run{Code: code, TimeoutMs: 5000}})
				cpuMs.Add(int64(result.Usage.CPUMs))
			})
		}
		return &cpuMs
	}
	// If the first went on yielding, it would have 2 s of the 5 and the second 3.
	first, second := spin("first", "for (;;);"), spin("second", "await new Promise((r) => setTimeout(r, 2000)); for (;;);")
	if all.Wait(); first.Load() <= second.Load() {
		t.Errorf("the first had %d ms, and the second %d", first.Load(), second.Load())
	}
	t.Log(first.Load(), second.Load())
}

package isolates

import (
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sandbar-edge/sandbar/internal/cgroup"
	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// spinners run code in a pool that has cgroups.
type spinners struct {
	sync.WaitGroup
	t    *testing.T
	pool *Pool
}

func newSpinners(t *testing.T) *spinners {
	p, err := Start(Config{Log: slog.Default(), Cgroup: cgroup.NameFor(t.TempDir())})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Close)
	return &spinners{t: t, pool: p}
}

// spin starts some runs for each core, and returns where their processor time will add up.
func (s *spinners) spin(namespace string, each int, run sandbox.Run) *atomic.Int64 {
	var cpuMs atomic.Int64
	for range each * runtime.NumCPU() {
		s.Go(func() {
			result, _ := s.pool.RunOnce(s.t.Context(), Tenant{Namespace: namespace}, Job{Run: run})
			cpuMs.Add(int64(result.Usage.CPUMs))
		})
	}
	return &cpuMs
}

func TestNamespacesShareABusyNodeEqually(t *testing.T) {
	all := newSpinners(t)
	loop := sandbox.Run{Code: "for (;;);", TimeoutMs: 3000}
	modest := all.spin("modest", 1, loop)
	greedy := all.spin("greedy", 10, loop)
	// By threads it would have a tenth as much, and both start out so.
	all.Wait()
	if modest.Load() <= greedy.Load()/4 {
		t.Errorf("one namespace had %d ms, and one with ten times the isolates %d", modest.Load(), greedy.Load())
	}
	t.Log(modest.Load(), greedy.Load())
}

func TestOnlyANamespaceThatIsBusyAloneIsDominant(t *testing.T) {
	s := &cpuShares{}
	busy := shareEvery * time.Duration(runtime.GOMAXPROCS(0))
	for i, step := range []struct {
		a, b     time.Duration
		dominant string
	}{{busy / 4, 0, ""}, {busy, busy / 100, "a"}, {busy / 2, busy / 2, ""}, {0, busy, "b"}, {busy, 0, "a"},
		{0, 0, ""}} {
		s.findDominant(map[string]time.Duration{"a": step.a, "b": step.b})
		if s.dominant != step.dominant || s.dominantFor > 1 && i > 0 {
			t.Errorf("step %d: %q for %d periods, not %q", i, s.dominant, s.dominantFor, step.dominant)
		}
	}
}

func TestADominantNamespaceHasItsShareAgainBesideABusyNamespace(t *testing.T) {
	rig.OnlyInFullSuite(t, "it takes five seconds, and TestOnlyANamespaceThatIsBusyAloneIsDominant covers the rule")
	all := newSpinners(t)
	first := all.spin("first", 1, sandbox.Run{Code: "for (;;);", TimeoutMs: 5000})
	second := all.spin(
		"second",
		1,
		sandbox.Run{Code: "await new Promise((r) => setTimeout(r, 2000)); for (;;);", TimeoutMs: 5000},
	)
	// If the first went on yielding, it would have 2 s of the 5 and the second 3.
	all.Wait()
	if first.Load() <= second.Load() {
		t.Errorf("the first had %d ms, and the second %d", first.Load(), second.Load())
	}
	t.Log(first.Load(), second.Load())
}

package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/sandbar-edge/sandbar/cmd/internal/lab"
	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// "make soak" sets MINUTES and SEED. The first node is never restarted, so whatever it leaks adds up.
func TestSoak(t *testing.T) {
	rig.OnlyInFullSuite(t, "takes minutes; make soak runs it")
	if os.Getenv("MINUTES") != "" && os.Geteuid() != 0 {
		t.Fatal("the soak needs root, for its guests and its network")
	} else if !asRootAlone(t) {
		return
	}
	length, err := time.ParseDuration(cmp.Or(os.Getenv("MINUTES"), "1") + "m")
	c := wireChaos(t, bin+"/sandbar", "a1", "b1", "c1")
	c.must(err)
	m := newMix(c)
	c.must(c.Up(t.Context()))
	time.Sleep(5 * time.Second) // Let the spare workers start.
	before := c.levels()

	c.startHistory()
	stop := m.start()
	defer stop()
	names := []string{"SIGKILL", "SIGSTOP", "a two-way partition", "a one-way partition", "a drain, and SIGTERM"}
	for time.Since(c.history.began) < length {
		c.must(m.progress())
		name := names[c.rng.IntN(len(names))]
		victim := c.victim()
		if victim == c.Nodes[0] && (name == "SIGKILL" || strings.Contains(name, "SIGTERM")) {
			victim = c.Nodes[1+c.rng.IntN(2)]
		}
		c.injectFault(name, victim)
	}
	c.must(m.progress())
	stop()
	c.judge()
	m.judge()

	var listed struct{ Sandboxes []sandbox.Sandbox }
	c.must(c.Nodes[0].JSON(t.Context(), "GET", "/v1/sandboxes?limit=1000", nil, &listed))
	for _, s := range listed.Sandboxes {
		c.must(c.Nodes[0].JSON(t.Context(), "DELETE", lab.SandboxPath(s.Name), nil, nil))
	}
	if os.Getenv("MINUTES") == "" {
		return // The remaining checks must wait for a sweep, which takes minutes.
	}
	lab.CloseIdleConnections()
	http.DefaultClient.CloseIdleConnections()
	var after map[string]float64
	err = lab.Until(t.Context(), 14*time.Minute, func() (over error) {
		time.Sleep(10 * time.Second)
		after = c.levels()
		for name, level := range after {
			if _, what, _ := strings.Cut(name, " "); level > before[name]+slack[what] {
				over = errors.Join(over, fmt.Errorf("%s has not come down", name))
			}
		}
		return over
	})
	for _, name := range slices.Sorted(maps.Keys(before)) {
		t.Logf("%s: %.0f before, %.0f after", name, before[name], after[name])
	}
	c.must(err)
}

// slack is the growth that is allowed, for things that are bounded but never freed: caches; a connection in each
// direction for each peer and lane, each with five goroutines; the open files of a base snapshot; the databases' own
// logs; and the Raft entries since the last snapshot.
var slack = map[string]float64{
	"goroutines":   80,
	"descriptors":  20,
	"processes":    0,
	"heap MiB":     48,
	"resident MiB": 160,
	"disk MiB":     96,
}

func (c *chaos) levels() map[string]float64 {
	levels := map[string]float64{}
	procs, _ := procfs.AllProcs()
	for _, n := range c.Nodes {
		for what, metric := range map[string]string{
			"goroutines": "go_goroutines", "descriptors": "process_open_fds",
			"heap MiB": "go_memstats_heap_alloc_bytes", "resident MiB": "process_resident_memory_bytes",
		} {
			level, err := n.Metric(c.t.Context(), metric)
			c.must(err)
			if strings.HasSuffix(what, "MiB") {
				level /= 1 << 20
			}
			levels[n.Name+" "+what] = level
		}
		filepath.WalkDir(n.DataDir(), func(path string, entry fs.DirEntry, _ error) error {
			var stat syscall.Stat_t
			if entry != nil && entry.Name() == "seeds" { // This has a base snapshot for each template and size.
				return fs.SkipDir
			}
			if syscall.Lstat(path, &stat) == nil {
				levels[n.Name+" disk MiB"] += float64(stat.Blocks) / 2048
			}
			return nil
		})
	}
	// A guest's processes may have lost their parent. They still name the data directory.
	parents := map[int]int{}
	for _, p := range procs {
		if stat, err := p.Stat(); err == nil {
			parents[p.PID] = stat.PPID
		}
	}
	for _, p := range procs {
		pid := p.PID
		for pid > 1 && pid != os.Getpid() {
			pid = parents[pid]
		}
		if line, _ := p.CmdLine(); pid > 1 || strings.Contains(strings.Join(line, " "), c.Dir) {
			levels["all processes"]++
		}
	}
	return levels
}

package cgroup

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// fakeRoot returns a Group in a temporary directory. Under cgroup v1, each controller has its own hierarchy.
func fakeRoot(t *testing.T, unified bool) (*Group, string) {
	top := t.TempDir()
	g := &Group{unified: unified, dirs: map[string]string{}}
	for _, controller := range controllers {
		g.dirs[controller] = top
		if !unified {
			g.dirs[controller] = filepath.Join(top, controller)
		}
	}
	return g, top
}

// plant creates a control file, as the kernel would.
func plant(t *testing.T, path, content string) {
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755),
		os.WriteFile(path, []byte(content), 0o644)); err != nil {
		t.Fatal(err)
	}
}

func TestEachVersionGetsItsOwnSettingsAndFiles(t *testing.T) {
	for _, c := range []struct {
		unified       bool
		limit, weight string
		wantLimit     string
		wantWeight    string
		hierarchies   int
	}{
		{true, "vm/memory.max", "vm/cpu.weight", "2", "2500", 1},
		{false, "memory/vm/memory.limit_in_bytes", "cpu/vm/cpu.shares", "1", "25000", 3},
	} {
		root, top := fakeRoot(t, c.unified)
		want := map[string]string{c.limit: c.wantLimit, c.weight: c.wantWeight}
		for file := range want {
			plant(t, filepath.Join(top, file), "")
		}
		vm, err := root.Make(
			"vm",
			map[string]string{"memory.max": "2"},
			map[string]string{"memory.limit_in_bytes": "1"},
		)
		if err != nil {
			t.Fatal(err)
		}
		vm.SetCPUWeight(0.25)
		for file, value := range want {
			if got, err := os.ReadFile(filepath.Join(top, file)); string(got) != value {
				t.Errorf("%s holds %q, %v; want %q", file, got, err, value)
			}
		}
		if files := vm.ProcsFiles(); len(files) != c.hierarchies {
			t.Errorf("a process joins through %q, want %d files", files, c.hierarchies)
		}
	}
}

func TestSumAddsOnlyTheNamedCounters(t *testing.T) {
	root, top := fakeRoot(t, true)
	plant(t, top+"/memory.stat", "anon 100\nanon_thp 7\nfile 20\nshmem 3\n")
	if got := root.Sum("memory.stat", "memory.other", "anon", "shmem"); got != 103 {
		t.Errorf("the sum is %d, want 103", got)
	}
}

func TestMembersLeavesOutInitAndProcessesOfOtherNamespaces(t *testing.T) {
	root, top := fakeRoot(t, true)
	// The kernel lists a process of another PID namespace as 0.
	plant(t, top+"/cgroup.procs", "0\n1\n42\n43\n")
	if got := root.Members(); !slices.Equal(got, []int{42, 43}) {
		t.Errorf("the members are %v", got)
	}
}

func TestTheNameDependsOnTheDirectoryAndNotOnItsSpelling(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	if NameFor("data") != NameFor(dir+"/data/") || NameFor("data") == NameFor("other") {
		t.Errorf("the names are %q, %q and %q", NameFor("data"), NameFor(dir+"/data/"), NameFor("other"))
	}
}

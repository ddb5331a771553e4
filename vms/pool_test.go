package vms

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func TestANamespaceCannotTakeAllTheMemoryAndTheLargestMakesRoom(t *testing.T) {
	p := &Pool{cfg: Config{MemoryLimit: 1000 / overcommit}}
	start := func(namespace string, size int64) error {
		return (&memoryShare{pool: p, namespace: namespace}).acquire(size)
	}
	for range 8 {
		if err := start("greedy", 100); err != nil {
			t.Fatal(err)
		}
	}
	fails(t, start("greedy", 100), sandbox.Overloaded, `namespace "greedy"`)
	if got := p.Displaced("modest", 200); got != "" {
		t.Errorf("%q must make room, although there is enough", got)
	}
	if err := start("modest", 200); err != nil {
		t.Errorf("a namespace's only machine was refused: %v", err)
	}
	if got := p.Displaced("late", 100); got != "greedy" {
		t.Errorf("%q must make room for a new namespace", got)
	}
	if got := p.Displaced("greedy", 100); got != "" {
		t.Errorf("%q must make room for the largest namespace", got)
	}
}

func TestProcessorTimeIsReportedOnceAndOutlastsItsGuest(t *testing.T) {
	process := &fakeVMM{cpu: 5 * time.Second}
	g := &guest{Guest: process}
	meter := Meter{running: new(atomic.Pointer[guest])}
	meter.running.Store(g)
	if first, second := meter.Spent(), meter.Spent(); first != 5*time.Second || second != 0 {
		t.Errorf("spent %v and then %v", first, second)
	}
	process.cpu = 7 * time.Second
	meter.count(g)
	process.cpu = 0 // as a VMM that has exited reports
	if got := meter.Spent(); got != 2*time.Second {
		t.Errorf("spent %v before the guest ended", got)
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func TestTheCacheReturnsOnlyTheWantedSaveAndDeletesTheSandboxsOthers(t *testing.T) {
	var cache savedCache
	stale, wanted, foreign := t.TempDir(), t.TempDir(), t.TempDir()
	cache.put("save-1", "a", stale)
	cache.put("save-2", "a", wanted)
	cache.put("save-2", "b", foreign)
	if got := cache.take("save-2", "a"); got != wanted || exists(stale) || !exists(wanted) || !exists(foreign) {
		t.Errorf("took %q; stale exists: %v, foreign exists: %v", got, exists(stale), exists(foreign))
	}
	if got := cache.take("save-2", "a"); got != "" {
		t.Errorf("took %q a second time", got)
	}
}

func TestTheCacheDeletesASaveWithinTheHourOrWhenTheDiskIsShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var cache savedCache
		older, newer := t.TempDir(), t.TempDir()
		cache.put("save", "a", older)
		cache.put("save", "b", newer)
		cache.trim(false)
		if !exists(older) {
			t.Error("a new save was deleted")
		}
		cache.trim(true)
		if exists(older) || !exists(newer) {
			t.Error("a short disk should cost only the oldest save")
		}
		time.Sleep(59 * time.Minute)
		cache.trim(false)
		if exists(newer) {
			t.Error("a save was kept for 59 minutes")
		}
	})
}

func TestAnArchiveRestoresItsFilesAndATruncatedOneIsRefused(t *testing.T) {
	files := map[string][]byte{
		"empty":  {},
		"memory": slices.Concat([]byte("start"), make([]byte, 3*sandbox.BlockSize), []byte("end")),
		"state":  []byte("state"),
	}
	from, to := t.TempDir(), t.TempDir()
	for name, content := range files {
		os.WriteFile(filepath.Join(from, name), content, 0o600)
	}
	var archive bytes.Buffer
	if err := writeArchive(&archive, from); err != nil {
		t.Fatal(err)
	}
	if err := extractArchive(bytes.NewReader(archive.Bytes()), to); err != nil {
		t.Fatal(err)
	}
	for name, want := range files {
		if got, err := os.ReadFile(filepath.Join(to, name)); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s has %d bytes instead of %d: %v", name, len(got), len(want), err)
		}
	}
	truncated := bytes.NewReader(archive.Bytes()[:archive.Len()-1])
	if err := extractArchive(truncated, t.TempDir()); err == nil {
		t.Error("a truncated archive was accepted")
	}
}

func TestARequestWaitsForASetupAndIsTriedAgainWhenMoreIsInstalled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &Pool{ctx: t.Context(), cfg: Config{Log: slog.New(slog.DiscardHandler)}}
		p.setInstalling("fetching", false)
		var tries atomic.Int32
		done := make(chan error, 1)
		go func() {
			done <- p.AfterSetup(t.Context(), func() error {
				tries.Add(1)
				return sandbox.NotSetUp("no template")
			})
		}()
		for _, step := range []struct {
			name      string
			advanced  bool
			wantTries int32
		}{{"fetching", false, 1}, {"building", false, 1}, {"building", true, 2}, {"", false, 3}} {
			p.setInstalling(step.name, step.advanced)
			synctest.Wait()
			if got := tries.Load(); got != step.wantTries {
				t.Errorf("after %+v: %d tries", step, got)
			}
		}
		if err := <-done; !sandbox.NeedsSetup(err) {
			t.Errorf("after the setup ended: %v", err)
		}
	})
}

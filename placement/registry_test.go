package placement

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sandbar-edge/sandbar/internal/disk"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func TestRecordsSurviveARestartAcrossARaftSnapshot(t *testing.T) {
	dir := t.TempDir()
	open := func(name string, bootstrap bool) (*Registry, error) {
		return Open(t.Context(), Config{Node: Node{Name: name}, Address: "a", Bootstrap: bootstrap, FS: vfs.Default, Dir: dir, Guard: disk.NewGuard(vfs.Default, dir), Log: slog.Default()})
	}
	if _, err := open("one", false); err == nil || !strings.Contains(err.Error(), "--bootstrap") {
		t.Fatal(err)
	}
	r, err := open("one", true)
	if err != nil {
		t.Fatal(err)
	}
	r.Create(sandbox.Key{Name: "before"}, sandbox.Spec{}, false)
	if err := r.raft.Snapshot().Error(); err != nil {
		t.Fatal(err)
	}
	last, _ := r.store.LastIndex()
	r.store.DeleteRange(1, last-1)
	r.Create(sandbox.Key{Name: "after"}, sandbox.Spec{}, false)
	r.Close()

	if _, err := open("two", true); err == nil || !strings.Contains(err.Error(), "--name one") {
		t.Fatal(err)
	}
	if r, err = open("one", true); err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	if got := r.Records(sandbox.Key{}, 9); len(got) != 2 || got[0].Epoch != 2 || got[0].Generation != 1 {
		t.Errorf("%+v", got)
	}
}

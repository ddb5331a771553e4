package chunks

import (
	"log/slog"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sandbar-edge/sandbar/internal/disk"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func TestASweepThatSkipsAMissingChunkStillDropsGarbage(t *testing.T) {
	dir := t.TempDir()
	db, err := Open(vfs.Default, dir, disk.NewGuard(vfs.Default, dir), slog.Default())
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	kept := Chunk{Data: []byte("kept")}
	garbage := Chunk{Data: []byte("garbage")}
	missing := Chunk{Data: []byte("missing")}
	root := Chunk{Refs: []sandbox.Hash{kept.Hash(), missing.Hash()}}
	pin := db.Pin("store")
	for _, c := range []Chunk{kept, garbage, root} {
		if _, err := pin.Put(c); err != nil {
			t.Fatal(err)
		}
	}
	if err := pin.Sync(); err != nil {
		t.Fatal(err)
	}
	pin.Release()

	skipAll := func(_ *Pin, wanted []sandbox.Hash) ([]sandbox.Hash, error) { return wanted, nil }
	plan := Plan{Roots: []sandbox.Hash{root.Hash()}, Fetch: skipAll}
	if _, err := db.Sweep(t.Context(), "store", func() (Plan, error) { return plan, nil }); err != nil {
		t.Fatal(err)
	}
	pin = db.Pin("store")
	defer pin.Release()
	if _, err := pin.Get(kept.Hash()); err != nil {
		t.Errorf("a chunk that the root refers to is gone: %v", err)
	}
	if has, _ := pin.Has(garbage.Hash()); has {
		t.Error("the garbage is still there")
	}
}

package vms

import (
	"context"
	"strings"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/internal/volume"
	"github.com/sandbar-edge/sandbar/storage"
	"github.com/sandbar-edge/sandbar/vms/internal/vmm"
)

func TestOutputWaitsForAConfirmationOnlyAfterAnFsync(t *testing.T) {
	confirmations := 0
	failure := errBroken
	store := &machineStore{tree: storage.Scratch(), onChange: func(sandbox.Change) {}}
	store.confirm = func(context.Context) error {
		confirmations++
		return failure
	}
	expect := func(when string, wantErr error, wantCount int) {
		t.Helper()
		if err := store.confirmSynced(t.Context()); err != wantErr || confirmations != wantCount {
			t.Errorf("%s: got %v after %d confirmations", when, err, confirmations)
		}
	}
	expect("before any fsync", nil, 0)
	if _, err := store.volume(1).Apply([]volume.Op{{Kind: volume.Sync}}, false); err != nil {
		t.Fatal(err)
	}
	expect("while the cluster fails", errBroken, 1)
	failure = nil
	expect("once it works", nil, 2)
	expect("with no further fsync", nil, 2)
}

func TestDroppingSavedMemoryKeepsTheRestOfTheManifest(t *testing.T) {
	store := &machineStore{tree: storage.Scratch()}
	if saved, err := store.manifest(); saved != nil || err != nil {
		t.Fatalf("a new sandbox has the manifest %+v: %v", saved, err)
	}
	const stored = `{"version":2,"image":"i","size":"nano","diskGb":4,"seed":"b","key":"k","save":"s","files":"f"}`
	files := sandbox.JoinDiffs(
		sandbox.WriteDiff(manifestFile, []byte(stored)),
		sandbox.WriteDiff(vmm.State, []byte("state")),
	)
	if err := store.tree.KeepMachine(files); err != nil {
		t.Fatal(err)
	}
	saved, err := store.manifest()
	want := manifest{Version: 2, Image: "i", Size: "nano", DiskGB: 4}
	withMemory := want
	withMemory.Base = "b"
	withMemory.DriverKey = "k"
	withMemory.SaveID = "s"
	withMemory.Fingerprint = "f"
	if err != nil || *saved != withMemory {
		t.Fatalf("read %+v: %v", saved, err)
	}

	if err := store.dropMemory(*saved); err != nil {
		t.Fatal(err)
	}
	saved, err = store.manifest()
	state, _ := store.tree.MachineFile(vmm.State).Content()
	if err != nil || *saved != want || state != nil {
		t.Errorf("left %+v and the state %q: %v", saved, state, err)
	}
}

func TestAManifestOfALaterReleaseIsRefused(t *testing.T) {
	store := &machineStore{tree: storage.Scratch()}
	store.tree.KeepMachine(sandbox.WriteDiff(manifestFile, []byte(`{"version":3}`)))
	if _, err := store.manifest(); err == nil || !strings.Contains(err.Error(), "upgrade sandbar") {
		t.Errorf("got %v", err)
	}
}

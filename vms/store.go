package vms

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/internal/volume"
	"github.com/sandbar-edge/sandbar/vms/internal/sparse"
	"github.com/sandbar-edge/sandbar/vms/internal/vmm"
)

// A machineStore is what a machine keeps in its sandbox's tree: the volume that its guest writes to, and beside
// that the manifest and the saved memory.
type machineStore struct {
	tree sandbox.Tree
	// confirm waits until the tree's writes are durable.
	confirm  func(context.Context) error
	onChange func(sandbox.Change)

	// syncs counts the guests' calls of fsync, and confirmedSyncs counts the calls that have since been confirmed.
	syncs, confirmedSyncs atomic.Uint64
	// lastRefusal says why a write last found no room. Each refusal stores a new pointer, so comparing pointers shows
	// whether a write was refused meanwhile.
	lastRefusal atomic.Pointer[volume.Refusal]
}

// volume opens the sandbox's volume for the next guest.
func (s *machineStore) volume(diskGB int64) volume.Volume {
	return sandboxVolume{s.tree.Volume(diskGB<<30, s.onChange), s}
}

// A sandboxVolume records each fsync and each lack of room in its machineStore.
type sandboxVolume struct {
	volume.Volume
	store *machineStore
}

func (v sandboxVolume) Apply(ops []volume.Op, checked bool) (volume.Space, error) {
	space, err := v.Volume.Apply(ops, checked)
	if refusal, refused := errors.AsType[volume.Refusal](err); refused && refusal.IsOfSpace() {
		v.store.lastRefusal.Store(&refusal)
	}
	if slices.ContainsFunc(ops, func(op volume.Op) bool { return op.Kind == volume.Sync }) {
		v.store.syncs.Add(1)
	}
	return space, err
}

// confirmSynced waits until everything that a program has fsynced is confirmed. It is called before any output of the
// guest is passed on. An fsync therefore never waits for another node, and yet nobody can learn of a synced write that
// a crash could still undo.
func (s *machineStore) confirmSynced(ctx context.Context) error {
	syncs := s.syncs.Load()
	if syncs <= s.confirmedSyncs.Load() {
		return nil
	}
	if err := s.confirm(ctx); err != nil {
		return err
	}
	s.confirmedSyncs.Store(syncs) // if this overwrites a higher count, the only cost is one more confirmation
	return nil
}

// manifest reads the machine's manifest. It returns nil if the sandbox has never had a guest.
func (s *machineStore) manifest() (*manifest, error) {
	text, err := s.tree.MachineFile(manifestFile).Content()
	if err != nil || text == nil {
		return nil, err
	}
	var saved manifest
	if err := json.Unmarshal(text, &saved); err != nil || saved.Version > manifestVersion {
		return nil, fmt.Errorf(
			"the sandbox's machine has format %d and this build reads format %d; upgrade sandbar",
			saved.Version,
			manifestVersion,
		)
	}
	return &saved, nil
}

// markRunning writes the manifest that the next owner finds if this node stops without saving the guest.
func (s *machineStore) markRunning(g *guest) error {
	const notice = "the sandbox's processes were lost, because its node stopped or could not save it; " +
		"its files are as they were last committed"
	return s.tree.KeepMachine(g.manifest(notice).write)
}

// dropMemory removes a saved machine's processes, and keeps its files.
func (s *machineStore) dropMemory(saved manifest) error {
	saved.Base = ""
	saved.DriverKey = ""
	saved.SaveID = ""
	saved.Fingerprint = ""
	saved.Notice = ""
	return s.tree.KeepMachine(saved.write)
}

// saveMemory stores the state and the memory of a guest that has been saved, and returns the new manifest.
func (s *machineStore) saveMemory(g *guest, notice string) (saved manifest, err error) {
	saved = g.manifest(notice)
	saved.Base = g.base.ID
	saved.DriverKey = g.pool.driver.Traits().Key
	saved.SaveID = rand.Text()
	// gVisor saves its own copies of unlinked files, and the next FUSE server will not know of them.
	if g.server != nil {
		if err := s.tree.DropUnlinked(); err != nil {
			return saved, err
		}
	}
	if saved.Fingerprint, err = s.tree.Fingerprint(); err != nil {
		return saved, err
	}
	files := []sandbox.Diff{sparse.Read(g.file(vmm.State), "", vmm.State), saved.write}
	if base := g.base.memoryFile(); base != "" {
		files = append(files, sparse.Read(g.file(vmm.Memory), base, vmm.Memory))
	}
	return saved, s.tree.KeepMachine(sandbox.JoinDiffs(files...))
}

// templateCopiedFile exists among a machine's files once the template's files have been copied into the workspace. They
// are copied only once, so that deleted files do not come back. A sandbox with this file also no longer starts from the
// template's running application, which would not know of its newer files.
const templateCopiedFile = "furnished"

func (s *machineStore) hasTemplateFiles() bool {
	data, _ := s.tree.MachineFile(templateCopiedFile).Content()
	return data != nil
}

func (s *machineStore) markTemplateCopied() error {
	return s.tree.KeepMachine(sandbox.WriteDiff(templateCopiedFile, nil))
}

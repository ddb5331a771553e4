package vms

import (
	"os"
	"path/filepath"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/internal/volume"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
	"github.com/sandbar-edge/sandbar/vms/internal/layout"
	"github.com/sandbar-edge/sandbar/vms/internal/sparse"
	"github.com/sandbar-edge/sandbar/vms/internal/vmm"
)

// The first format kept a machine's system as a disk image, beside a second copy of its workspace.
const (
	diskImageManifest = 1
	oldWorkspace      = "workspace"
	// importDiskGB has room for any old disk, although a volume counts the holes in files too.
	importDiskGB = 1 << 10
)

// hasUncommitted reports whether an old machine's disk may have workspace files that the tree lacks.
func (old manifest) hasUncommitted() bool { return old.hasMemory() && !old.Exact }

// upgrade copies an old machine's disk into the tree, and returns the manifest in the current format. The disk is
// removed only when that manifest is written, so an interrupted upgrade starts again.
//
// Only a kernel can read the disk, and the host's kernel must not parse what a guest has written. So a guest is started
// just for the copy.
func (s *starter) upgrade(old manifest) (*manifest, error) {
	// The old script that starts Docker looks for the disk, and its modules are for the old kernel.
	hasDocker := old.Kernel && s.opts.Template == nil && s.opts.Spec().Template == "docker"
	if hasDocker {
		current := s.pool.images()["docker"]
		if current == "" || current == old.Image { // With the old image, Docker would never start again.
			return nil, sandbox.NotSetUp(
				`the sandbox's Docker needs this release's template; run "sandbar setup docker" on the node`)
		}
		old.Image = current
	}
	base, err := s.baseForFiles(&old)
	if err == nil {
		err = s.store.tree.ClearSystem()
	}
	if err != nil {
		return nil, err
	}
	g, err := s.pool.inNewDir(func(dir string) (*guest, error) { return s.importDisk(base, old, dir) })
	if err != nil {
		return nil, err
	}
	g.discard()
	if hasDocker {
		if err := s.keepDockerData(); err != nil {
			return nil, err
		}
	}
	saved := old
	saved.Version = manifestVersion
	saved.Base = ""
	saved.DriverKey = ""
	saved.Exact = false
	space, err := s.store.volume(importDiskGB).Apply(nil, true)
	if err != nil {
		return nil, err
	}
	if used := space.Bytes - space.FreeBytes; used > saved.DiskGB<<30 { // the holes in files now count too
		saved.DiskGB += used>>30 + 1
	}
	if old.hasMemory() {
		saved.Notice = "the sandbox's processes ended because Sandbar was upgraded; its files are kept"
		if old.hasUncommitted() {
			saved.Notice += ". Some changes to its workspace had not been committed, and are in " + layout.Recovered
		}
		s.notices.processesLost(saved.Notice)
	}
	return &saved, s.store.tree.KeepMachine(
		sandbox.JoinDiffs(sandbox.RemoveDiff(vmm.OldDisk, oldWorkspace), saved.write),
	)
}

func (s *starter) importDisk(base *baseSnapshot, old manifest, dir string) (*guest, error) {
	spec, err := s.pool.bootSpec(base, dir)
	if err == nil {
		err = sparse.Write(filepath.Join(dir, vmm.OldDisk), "", s.store.tree.MachineFile(vmm.OldDisk))
	}
	if err != nil {
		return nil, err
	}
	defer os.Remove(filepath.Join(dir, vmm.OldDisk))
	spec.HasOldDisk = true
	spec.Recovering = old.hasUncommitted()
	old.DiskGB = importDiskGB
	g, err := s.launch(base, old, spec)
	if err != nil {
		return nil, err
	}
	// This takes as long as the disk is large, so it has no time limit.
	if _, err := call(g.ctx, g, channel.Mount, spec.Recovering); err != nil {
		return g, err
	}
	return g, g.flush()
}

// keepDockerData stores the old disk, which holds Docker's data, as the file in which Docker now keeps that data.
func (s *starter) keepDockerData() error {
	files := s.store.volume(importDiskGB)
	op := volume.Op{Kind: volume.Create, File: volume.File{Path: "docker.img"}}
	op.Attr.Mode = volume.TypeFile | 0o600
	return s.store.tree.MachineFile(vmm.OldDisk)(func(part sandbox.DiffPart) error {
		if part.Entry != nil {
			op.Attr.Size = part.Entry.Size
		} else {
			op.Kind = volume.Update
			op.Offset = part.Block * sandbox.BlockSize
			op.Data = part.Data
		}
		_, err := files.Apply([]volume.Op{op}, true)
		return err
	})
}

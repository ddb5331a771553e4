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

// hasUncommitted reports whether an old machine would have woken with files in its workspace that its tree lacks.
func (old manifest) hasUncommitted() bool { return old.hasMemory() && !old.Exact }

// upgrade copies an old machine's disk into the tree, and returns its manifest in today's format. Until
// that is written, the disk stays, so an upgrade that is cut short starts again.
//
// Only a kernel can read the disk, and the host's must not read what a guest's has written. So a guest is
// started for the copy alone.
func (m *Machine) upgrade(old manifest) (*manifest, error) {
	// The old script that starts Docker looks for the disk, and its modules are for the old kernel.
	hasDocker := old.Kernel && m.opts.Template == nil && m.opts.Spec().Template == "docker"
	if today := m.pool.images()["docker"]; hasDocker && today != "" {
		old.Image = today
	}
	s, err := m.baseForFiles(&old)
	if err == nil {
		err = m.tree.ClearSystem()
	}
	if err != nil {
		return nil, err
	}
	g, err := m.pool.inNewDir(func(dir string) (*guest, error) { return m.importDisk(s, old, dir) })
	if err != nil {
		return nil, err
	}
	g.discard()
	if hasDocker {
		if err := m.keepDockersData(); err != nil {
			return nil, err
		}
	}
	saved := old
	saved.Version = manifestVersion
	saved.Base = ""
	saved.DriverKey = ""
	saved.Exact = false
	space, err := m.volume(importDiskGB).Apply(nil, true)
	if err != nil {
		return nil, err
	}
	if used := space.Bytes - space.FreeBytes; used > saved.DiskGB<<30 { // by the holes, so those are added
		saved.DiskGB += used>>30 + 1
	}
	if old.hasMemory() {
		saved.Notice = "the sandbox's processes ended because Sandbar was upgraded; its files are kept"
		if old.hasUncommitted() {
			saved.Notice += ". Some changes to its workspace had not been committed, and are in " + layout.Recovered
		}
		m.lose(saved.Notice)
	}
	return &saved, m.tree.KeepMachine(sandbox.Joined(sandbox.Removing(vmm.OldDisk, oldWorkspace), saved.write))
}

func (m *Machine) importDisk(s *baseSnapshot, old manifest, dir string) (*guest, error) {
	spec, err := m.pool.bootSpec(s, dir)
	if err == nil {
		err = sparse.Write(filepath.Join(dir, vmm.OldDisk), "", m.tree.MachineFile(vmm.OldDisk))
	}
	if err != nil {
		return nil, err
	}
	defer os.Remove(filepath.Join(dir, vmm.OldDisk))
	spec.HasOldDisk, spec.Recovering, old.DiskGB = true, old.hasUncommitted(), importDiskGB
	g, err := m.launch(s, old, spec)
	if err != nil {
		return nil, err
	}
	// This takes as long as the disk is large, so it has no time limit.
	if _, err := call(g.ctx, g, channel.Mount, spec.Recovering); err != nil {
		return g, err
	}
	return g, g.flush()
}

// keepDockersData makes the old disk, which has that data, the file that the template's Docker keeps it in now.
func (m *Machine) keepDockersData() error {
	files := m.volume(importDiskGB)
	op := volume.Op{Kind: volume.Create, File: volume.File{Path: "docker.img"}}
	op.Attr.Mode = volume.TypeFile | 0o600
	return m.tree.MachineFile(vmm.OldDisk)(func(piece sandbox.Piece) error {
		if piece.Entry != nil {
			op.Attr.Size = piece.Entry.Size
		} else {
			op.Kind = volume.Update
			op.Offset = piece.Block * sandbox.BlockSize
			op.Data = piece.Data
		}
		_, err := files.Apply([]volume.Op{op}, true)
		return err
	})
}

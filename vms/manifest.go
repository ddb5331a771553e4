package vms

import (
	"encoding/json"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/vmm"
)

const (
	manifestFile    = "manifest"
	manifestVersion = 2
)

// A manifest describes a sandbox's machine, and is stored as JSON among the machine's files in the tree. A machine that
// was saved with its processes has two more files: the VMM's state, and the XOR of its memory with the memory of its
// base snapshot.
type manifest struct {
	Version int    `json:"version"`
	Image   string `json:"image"`
	Size    string `json:"size"`
	DiskGB  int64  `json:"diskGb"`
	// Kernel says that a guest's own kernel has written the system.
	Kernel bool `json:"kernel"`
	// Notice tells the next node that starts the machine which processes were lost.
	Notice string `json:"notice,omitempty"`

	// Exact exists only in the first format. It says that the tree has all of the workspace that the disk has.
	Exact bool `json:"exact,omitempty"`

	// The remaining fields are set only while there is saved memory that no guest has resumed. Base is the ID of the
	// base snapshot, and DriverKey must match vmm.Traits.Key for a restore.
	Base      string `json:"seed,omitempty"`
	DriverKey string `json:"key,omitempty"`
	// SaveID is random, and identifies this save in the savedCache.
	SaveID string `json:"save,omitempty"`
	// Fingerprint identifies the tree's files at the save. The saved memory has caches of those files, so it cannot be
	// used with any others.
	Fingerprint string `json:"files,omitempty"`
}

func (saved *manifest) hasMemory() bool { return saved != nil && saved.Base != "" }

// manifest describes the guest, without its memory.
func (g *guest) manifest(notice string) manifest {
	return manifest{
		Version: manifestVersion,
		Image:   g.base.Image,
		Size:    g.size,
		DiskGB:  g.diskGB,
		Kernel:  g.pool.driver.Traits().Kernel,
		Notice:  notice,
	}
}

// write is a sandbox.Diff that stores the manifest. If the manifest has no memory, it also removes the saved state
// and memory.
func (saved manifest) write(take func(sandbox.DiffPart) error) error {
	text, _ := json.Marshal(saved)
	if err := sandbox.WriteDiff(manifestFile, text)(take); err != nil || saved.hasMemory() {
		return err
	}
	return sandbox.RemoveDiff(vmm.State, vmm.Memory)(take)
}

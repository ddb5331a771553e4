package vms

import (
	"encoding/json"
	"fmt"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/vmm"
)

const (
	manifestFile    = "manifest"
	manifestVersion = 1
)

// A manifest describes the files of a machine in its sandbox's tree: always a disk, and
// perhaps a state and the XOR of its memory with its seed's.
type manifest struct {
	Version int `json:"version"`
	// Save is random, and names these files in the cache.
	Save   string `json:"save"`
	Image  string `json:"image"`
	Size   string `json:"size"`
	DiskGB int64  `json:"diskGb"`
	// Kernel says that a guest's own kernel has written the disk.
	Kernel bool `json:"kernel"`
	// Exact says that the disk's workspace is the one that the tree has kept as seen.
	Exact bool `json:"exact"`
	// Notice says which changes were lost with the guest, if any.
	Notice string `json:"notice,omitempty"`
	// Seed and Key are set if there is a state, which no guest has yet gone on from.
	Seed string `json:"seed,omitempty"`
	Key  string `json:"key,omitempty"`
}

// manifest returns nil if the sandbox has no machine.
func (m *Machine) manifest() (*manifest, error) {
	text, err := m.tree.MachineFile(manifestFile).Content()
	if err != nil || text == nil {
		return nil, err
	}
	var saved manifest
	if err := json.Unmarshal(text, &saved); err != nil || saved.Version != manifestVersion {
		return nil, fmt.Errorf("the sandbox's machine has format %d and this build reads format %d; upgrade sandbar", saved.Version, manifestVersion)
	}
	return &saved, nil
}

// file yields the manifest. One without a seed removes the state and the memory.
func (saved manifest) file(take func(sandbox.Piece) error) error {
	saved.Version = manifestVersion
	text, _ := json.Marshal(saved)
	if err := sandbox.Writing(manifestFile, text)(take); err != nil || saved.Seed != "" {
		return err
	}
	return sandbox.Removing(vmm.State, vmm.Memory)(take)
}

// dropMemory leaves a saved machine only its disk.
func (m *Machine) dropMemory(saved manifest) error {
	saved.Seed, saved.Key = "", ""
	return m.tree.KeepMachine(saved.file, false)
}

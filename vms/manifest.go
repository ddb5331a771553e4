package vms

import (
	"encoding/json"
	"fmt"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/vmm"
)

const (
	manifestFile    = "manifest"
	manifestVersion = 2
)

// A manifest describes a sandbox's machine. Among the machine's files it may have a state, and the XOR
// of its memory with its seed's.
type manifest struct {
	Version int    `json:"version"`
	Image   string `json:"image"`
	Size    string `json:"size"`
	DiskGB  int64  `json:"diskGb"`
	// Kernel says that a guest's own kernel has written the system.
	Kernel bool `json:"kernel"`
	// Notice is for whoever next starts the machine, and says which processes it has lost.
	Notice string `json:"notice,omitempty"`

	// Exact is only in the first format. It says that the tree has all of the workspace that is on the disk.
	Exact bool `json:"exact,omitempty"`

	// The rest is set if there is a state, which no guest has yet gone on from.
	Base      string `json:"seed,omitempty"`
	DriverKey string `json:"key,omitempty"`
	// SaveID is random, and names the state in the cache.
	SaveID string `json:"save,omitempty"`
	// Fingerprint is the tree's fingerprint. The memory has caches of those files, and is of no use with others.
	Fingerprint string `json:"files,omitempty"`
}

// manifest returns nil if the sandbox has no machine.
func (m *Machine) manifest() (*manifest, error) {
	text, err := m.tree.MachineFile(manifestFile).Content()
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

func (saved *manifest) hasMemory() bool { return saved != nil && saved.Base != "" }

// manifestOf describes a guest, without its memory.
func (m *Machine) manifestOf(g *guest, notice string) manifest {
	kernel := m.pool.driver.Traits().Kernel
	return manifest{
		Version: manifestVersion, Image: g.base.Image, Size: g.size, DiskGB: g.diskGB, Kernel: kernel, Notice: notice,
	}
}

// write yields the manifest. One without a seed removes the state and the memory.
func (saved manifest) write(take func(sandbox.Piece) error) error {
	text, _ := json.Marshal(saved)
	if err := sandbox.Writing(manifestFile, text)(take); err != nil || saved.hasMemory() {
		return err
	}
	return sandbox.Removing(vmm.State, vmm.Memory)(take)
}

// noteRunning writes the manifest that is found if the node stops before it has saved the guest.
func (m *Machine) noteRunning(g *guest) error {
	const notice = "the sandbox's processes were lost, because its node stopped or could not save it; " +
		"its files are as they were last committed"
	return m.tree.KeepMachine(m.manifestOf(g, notice).write)
}

// dropMemory leaves a saved machine only its files.
func (m *Machine) dropMemory(saved manifest) error {
	saved.Base = ""
	saved.DriverKey = ""
	saved.SaveID = ""
	saved.Fingerprint = ""
	saved.Notice = ""
	return m.tree.KeepMachine(saved.write)
}

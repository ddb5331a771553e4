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
	var text []byte
	if err := m.tree.MachineFile(manifestFile)(func(p sandbox.Piece) error { text = append(text, p.Data...); return nil }); err != nil || text == nil {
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
	if err := take(sandbox.Piece{Entry: &sandbox.Entry{Path: manifestFile, Type: sandbox.TypeFile, Size: int64(len(text))}}); err != nil {
		return err
	} else if err := take(sandbox.Piece{Data: text}); err != nil || saved.Seed != "" {
		return err
	}
	return removing(vmm.State, vmm.Memory)(take)
}

func removing(names ...string) sandbox.Pieces {
	var all []sandbox.Pieces
	for _, name := range names {
		all = append(all, func(take func(sandbox.Piece) error) error {
			return take(sandbox.Piece{Entry: &sandbox.Entry{Path: name}})
		})
	}
	return joined(all...)
}

func joined(all ...sandbox.Pieces) sandbox.Pieces {
	return func(take func(sandbox.Piece) error) error {
		for _, pieces := range all {
			if err := pieces(take); err != nil {
				return err
			}
		}
		return nil
	}
}

// dropMemory leaves a saved machine only its disk.
func (m *Machine) dropMemory(saved manifest) error {
	saved.Seed, saved.Key = "", ""
	return m.tree.KeepMachine(saved.file, false)
}

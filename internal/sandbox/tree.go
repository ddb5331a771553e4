package sandbox

import (
	"context"
	"errors"
	"io"

	"github.com/sandbar-edge/sandbar/internal/volume"
)

// MachineFiles are what the node keeps of a sandbox's VM, such as its memory. They hang from the same
// root as the workspace, so a commit, a snapshot or a fork has both.
type MachineFiles interface {
	// KeepMachine applies a difference to them: all of it, or nothing.
	KeepMachine(files Pieces) error
	// MachineFile yields one of them, or nothing.
	MachineFile(name string) Pieces
}

// A Tree is the one copy of a sandbox's files, as its VM needs them. Beside the workspace it has the
// system, which is all that the VM has written elsewhere.
type Tree interface {
	MachineFiles
	// Volume serves the files to a guest, as a disk of some size. Nothing else may change them
	// while that guest runs. Changed hears of the guest's changes to the workspace, and must not block.
	Volume(diskBytes int64, changed func(Change)) volume.Volume
	// Fingerprint differs whenever the files that a guest sees differ.
	Fingerprint() (string, error)
	// ClearSystem removes the system.
	ClearSystem() error
	// DropUnlinked removes the files that had no name and were still open, once their processes have ended.
	DropUnlinked() error
	// WriteSeed writes the files, for a seed to start its guests with.
	WriteSeed(io.Writer) error
	// Adopt takes the system of a guest that has so far run on a seed's tree, and calls attach to move the
	// guest to this tree. With merge it takes the seed's workspace too. If attach fails it must
	// end the guest, and then nothing has changed.
	Adopt(seed Tree, merge bool, attach func(Adoption) error) error
	Commit(context.Context) error
	Close() error
}

// An Adoption is what a guest must do, once it is on its sandbox's tree, to have that sandbox's workspace.
type Adoption struct {
	// Top has the attributes that Root should have.
	Top FileInfo
	// Staged, if set, is the path of a directory to merge into Root.
	Staged string
	// HadFiles says that the seed's workspace was not empty.
	HadFiles bool
}

// A Placer has a guest move what the node has staged to a path, or merge it with the directory there.
type Placer func(staged, to string) error

// ErrGuestGone is part of a Placer's error if its guest has ended, and will change nothing more.
var ErrGuestGone = errors.New("the guest has ended")

// A Relay surrounds the moment at which an upload or a copy changes a tree. It gives change a Placer
// if a guest is running, and nil otherwise.
type Relay func(change func(Placer) error) error

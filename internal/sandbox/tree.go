package sandbox

import (
	"context"
	"errors"
	"io"

	"github.com/sandbar-edge/sandbar/internal/volume"
)

// MachineFiles are the files that the node keeps about a sandbox's VM, such as its saved memory. They are under the
// same root as the workspace, so every commit, snapshot and fork includes them.
type MachineFiles interface {
	// KeepMachine applies a diff to the machine's files, entirely or not at all.
	KeepMachine(files Diff) error
	// MachineFile returns the diff that writes the named file. The diff is empty if the file does not exist.
	MachineFile(name string) Diff
}

// A Tree is a sandbox's files as its VM uses them. Besides the workspace, it has the system files: everything that the
// VM has written outside the workspace.
type Tree interface {
	MachineFiles
	// Volume serves the files to a guest, as a disk of the given size. Nothing else may change the files while the
	// guest runs. The function changed is called for each of the guest's changes to the workspace, and must not block.
	Volume(diskBytes int64, changed func(Change)) volume.Volume
	// Fingerprint differs whenever the files that a guest sees differ.
	Fingerprint() (string, error)
	// ClearSystem removes the system files.
	ClearSystem() error
	// DropUnlinked removes the files that were deleted while they were open. Call it once their processes have ended.
	DropUnlinked() error
	// WriteBaseSnapshot writes all the files, so that guests can later be restored from a base snapshot with them.
	WriteBaseSnapshot(io.Writer) error
	// Adopt takes over a guest that has so far run on the tree of a base snapshot. It copies the system files of that
	// tree, and with merge also its workspace. It then calls attach to move the guest to this tree. If attach fails,
	// attach must end the guest, and this tree is left unchanged.
	Adopt(base Tree, merge bool, attach func(Adoption) error) error
	Commit(context.Context) error
	Close() error
}

// An Adoption tells a guest that has just moved to its sandbox's tree what to do to get the sandbox's workspace.
type Adoption struct {
	// Top has the attributes that Root should have.
	Top FileInfo
	// Staged, if set, is the path of a directory to merge into Root.
	Staged string
	// HadFiles says that the base snapshot's workspace was not empty.
	HadFiles bool
}

// A Placer makes a guest move a staged file or directory to its final path. If a directory is already at that path, the
// guest merges the two.
type Placer func(staged, to string) error

// ErrGuestGone is part of a Placer's error if the guest has ended, and so will change nothing more.
var ErrGuestGone = errors.New("the guest has ended")

// A Relay wraps the step in which an upload or a copy changes a tree. It calls change with a Placer if a guest is
// running, and with nil otherwise.
type Relay func(change func(Placer) error) error

package layout

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// Recovered is the directory that receives an old disk's workspace if that had uncommitted changes.
const Recovered = sandbox.Root + ".recovered"

// ImportOldDisk copies the system from a disk of the first format to a volume that is mounted without an
// image. Such a disk is an ext4 file system, whose directory "upper" has what a volume has, in the same form.
// With recovering, the disk's own copy of the workspace becomes Recovered.
func ImportOldDisk(device, files string, recovering bool) error {
	const old = "old"
	if err := Mount(device, old, "ext4", unix.MS_NODEV|unix.MS_NOSUID|unix.MS_NOATIME, ""); err != nil {
		return err
	}
	defer unix.Unmount(old, 0)
	// A mount hid this directory from the guest.
	if err := os.RemoveAll(old + "/upper" + sandbox.Root); err != nil {
		return err
	}
	if recovering {
		if err := os.Rename(old+sandbox.Root, old+"/upper"+Recovered); err != nil {
			return err
		}
	}
	return CopyTree(old+"/upper", files)
}

// Package layout names the paths, users and addresses inside a guest, and has the steps that set them up. The agent
// runs those steps in a microVM. Under gVisor, the launcher runs them.
package layout

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

const (
	// Modules is the initramfs's directory of kernel modules.
	Modules  = "modules"
	Hostname = "sandbox"
	// Own is the directory of the agent's own files.
	Own = "/.sandbar"
	// Shims is the directory of the programs that the agent's binary replaces under gVisor.
	Shims = Own + "/bin"
	// User runs commands by default, and owns what the file API makes.
	User   = "user"
	UserID = 1000
)

// Mount makes the directory target if it is missing, and mounts on it.
func Mount(source, target, kind string, flags uintptr, options string) error {
	os.MkdirAll(target, 0o755) // if that fails, so does the mount
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return fmt.Errorf("mount %s on %s: %w", source, target, err)
	}
	return nil
}

// Attach puts a mount that is not attached anywhere on the directory target, which it makes. It closes the mount.
func Attach(mount *os.File, target string) error {
	defer mount.Close()
	os.MkdirAll(target, 0o755) // if that fails, so does the move
	if err := unix.MoveMount(int(mount.Fd()), "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return fmt.Errorf("attach the volume at %s: %w", target, err)
	}
	return nil
}

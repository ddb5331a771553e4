package agent

import (
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// homeIsWorkspace says that the user's home directory is the workspace.
var homeIsWorkspace atomic.Bool

// shareHome makes the workspace the user's home. It uses a bind mount and not a link, so that programs see the path
// that they expect.
func shareHome() error {
	if homeIsWorkspace.Load() {
		return nil
	}
	os.MkdirAll(sandbox.Home, 0o755) // if that fails, so does the mount
	err := unix.Mount(sandbox.Root, sandbox.Home, "", unix.MS_BIND, "")
	homeIsWorkspace.Store(err == nil)
	return err
}

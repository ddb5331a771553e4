// Package layout says where things are in a guest and on its disk. The agent mounts that
// disk in a microVM, and the node does under gVisor.
package layout

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
)

const (
	// Modules is the initramfs's directory of kernel modules.
	Modules = "modules"
	// Workspace is the disk's directory for that.
	Workspace = "workspace"
	// DiskOptions keep a disk sparse.
	DiskOptions = "discard,noinit_itable"
	Hostname    = "sandbox"
	// StandIns is the directory, under gVisor, of programs that the agent replaces.
	StandIns = "/.sandbar/bin"
	// User runs commands by default, and owns what the file API makes.
	User   = "user"
	UserID = 1000
)

// Prepare makes a mounted disk's directories if it is new. It returns the options of an
// overlay that lays it over an image.
func Prepare(image, disk string) (overlay string, _ error) {
	for _, name := range []string{"upper", "work", Workspace} {
		if err := os.Mkdir(disk+"/"+name, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
			return "", err
		}
	}
	// Without an index or origins, a disk also works over a rebuilt image.
	return fmt.Sprintf("lowerdir=%s,upperdir=%s/upper,workdir=%[2]s/work,index=off,xino=off,metacopy=off,redirect_dir=on", image, disk), nil
}

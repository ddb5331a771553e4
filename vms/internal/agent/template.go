package agent

import (
	"context"
	"os"
	"sync/atomic"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
	"github.com/sandbar-edge/sandbar/vms/internal/layout"
)

// templateSetup is nil if the guest has a built-in template.
var templateSetup atomic.Pointer[channel.TemplateSetup]

// owner returns the user and the group that own the files which the file API creates.
func owner() (uid, gid int) {
	o := sandbox.DefaultOwner
	if f := templateSetup.Load(); f != nil {
		o = f.Owner
	}
	return int(o.UID), int(o.GID)
}

func applyTemplate(_ context.Context, f channel.TemplateSetup) (copied bool, _ error) {
	templateSetup.Store(&f)
	if !f.Copy {
		return false, nil
	}
	if entries, _ := os.ReadDir(sandbox.ImageWorkspace); len(entries) == 0 {
		return false, nil
	}
	return true, withErrorCode(layout.CopyTree(sandbox.ImageWorkspace, sandbox.Root))
}

package agent

import (
	"context"
	"os"
	"sync/atomic"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
	"github.com/sandbar-edge/sandbar/vms/internal/layout"
)

// furnished is nil under a built-in template.
var furnished atomic.Pointer[channel.TemplateSetup]

// owner gets what the file API makes.
func owner() (uid, gid int) {
	o := sandbox.DefaultOwner
	if f := furnished.Load(); f != nil {
		o = f.Owner
	}
	return int(o.UID), int(o.GID)
}

func furnish(_ context.Context, f channel.TemplateSetup) (copied bool, _ error) {
	furnished.Store(&f)
	if !f.Copy {
		return false, nil
	}
	if entries, _ := os.ReadDir(sandbox.Furniture); len(entries) == 0 {
		return false, nil
	}
	return true, explain(layout.CopyTree(sandbox.Furniture, sandbox.Root))
}

package agent

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

// This file readies a frozen guest for gVisor's checkpoint, which ends the guest even if it fails.

// prepare serves channel.Prepare.
func (a *agent) prepare(_ context.Context, how channel.PrepareRequest) (obstacle string, _ error) {
	if err := a.writeMapped(); err != nil || a.kernel {
		return "", err
	}
	removeReplaced()
	a.syncMarker.close()
	if how.SavesDeleted {
		return "", nil
	}
	pids, obstacle := processesWithDeletedFiles()
	if len(pids) == 0 || !how.Force {
		return obstacle, nil
	}
	return obstacle, waitUntil(func() bool {
		pids, _ := processesWithDeletedFiles()
		for _, pid := range pids {
			unix.Kill(pid, unix.SIGKILL)
		}
		return len(pids) == 0
	})
}

// processesWithDeletedFiles returns the processes that have a deleted file open, and a description of the first few.
// Before 2025, gVisor could restore a file only by its name.
func processesWithDeletedFiles() (pids []int, description string) {
	const maxNamed = 3
	var named []string
	for _, h := range openFiles() {
		path, deleted := strings.CutSuffix(h.path, " (deleted)")
		if !deleted || slices.Contains(pids, h.pid) {
			continue
		}
		pids = append(pids, h.pid)
		if len(named) < maxNamed {
			named = append(named, fmt.Sprintf("process %d (%q) holds %.200q", h.pid, processName(h.pid), path))
		}
	}
	if len(pids) > maxNamed {
		named = append(named, fmt.Sprint(len(pids)-maxNamed, " more do the like"))
	}
	return pids, strings.Join(named, ", ")
}

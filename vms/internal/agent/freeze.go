package agent

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// freezeTimeout is for a process that is in the middle of a long system call.
const freezeTimeout = 20 * time.Second

var errRestless = sandbox.CannotSave.Errorf("a process in the sandbox did not stop within %v", freezeTimeout)

type freezer interface {
	freeze() error
	thaw() error
}

func await(done func() bool) error {
	for deadline := time.Now().Add(freezeTimeout); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			return errRestless
		}
	}
	return nil
}

type cgroupFreezer struct{}

func (cgroupFreezer) freeze() error {
	if err := os.WriteFile(users+"/cgroup.freeze", []byte("1"), 0); err != nil {
		return err
	}
	return await(func() bool { return counter(users+"/cgroup.events", "frozen") == 1 })
}

func (cgroupFreezer) thaw() error { return os.WriteFile(users+"/cgroup.freeze", []byte("0"), 0) }

// A stopper freezes with signals, since gVisor has no freezer. Parents stop first and go on
// last, so that a shell does not see its job stop.
type stopper struct{ stopped []int }

func otherProcesses() (pids []int) {
	names, _ := filepath.Glob("/proc/[0-9]*")
	for _, name := range names {
		if pid, _ := strconv.Atoi(filepath.Base(name)); pid > 1 {
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	return pids
}

func (s *stopper) freeze() error {
	return await(func() bool {
		found := false
		for _, pid := range otherProcesses() {
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
			if !bytes.Contains(status, []byte("State:\tR")) && !bytes.Contains(status, []byte("State:\tS")) {
				continue
			} else if found = true; !slices.Contains(s.stopped, pid) {
				s.stopped = append(s.stopped, pid)
			}
			unix.Kill(pid, unix.SIGSTOP)
		}
		return !found
	})
}

func (s *stopper) thaw() error {
	for _, pid := range slices.Backward(s.stopped) {
		unix.Kill(pid, unix.SIGCONT)
	}
	s.stopped = nil
	return nil
}

// checkOpenFiles refuses a checkpoint that would fail, since gVisor does not survive that.
// It finds each file of the disk by name when it restores.
func checkOpenFiles() error {
	for _, pid := range otherProcesses() {
		links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
		var names []string
		for _, link := range append(links, fmt.Sprintf("/proc/%d/cwd", pid), fmt.Sprintf("/proc/%d/exe", pid)) {
			name, _ := os.Readlink(link)
			names = append(names, name)
		}
		mappings(pid, func(_, name string) { names = append(names, name) })
		for _, name := range names {
			name, deleted := strings.CutSuffix(name, " (deleted)")
			inMemory := slices.ContainsFunc([]string{"/tmp/", "/dev/", "/memfd:", "/SYSV"}, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
			if deleted && !inMemory && strings.HasPrefix(name, "/") {
				return sandbox.CannotSave.Errorf("process %d holds %q, which was deleted, and gVisor cannot save that; end the process", pid, name)
			}
		}
	}
	return nil
}

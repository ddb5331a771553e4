package agent

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// freezeTimeout allows for a process that is in the middle of a long system call.
const freezeTimeout = 20 * time.Second

var errFreezeTimeout = sandbox.CannotSave.Errorf("a process in the sandbox did not stop within %v", freezeTimeout)

type freezer interface {
	freeze() error
	thaw() error
}

func waitUntil(done func() bool) error {
	for deadline := time.Now().Add(freezeTimeout); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			return errFreezeTimeout
		}
	}
	return nil
}

type cgroupFreezer struct{}

func (cgroupFreezer) freeze() error {
	if err := os.WriteFile(usersCgroup+"/cgroup.freeze", []byte("1"), 0); err != nil {
		return err
	}
	return waitUntil(func() bool { return counter(usersCgroup+"/cgroup.events", "frozen") == 1 })
}

func (cgroupFreezer) thaw() error { return os.WriteFile(usersCgroup+"/cgroup.freeze", []byte("0"), 0) }

// A signalFreezer freezes with SIGSTOP, because gVisor has no cgroup freezer. Parents stop first and continue last, so
// that a shell does not see its job stop.
//
// It signals whole groups, because gVisor sends SIGHUP to an orphaned group when one member ends while another is
// stopped.
type signalFreezer struct {
	// targets are the stopped processes and groups, as arguments for kill.
	targets []int
	// held are the processes that were already stopped, and that must stay so after the thaw.
	held []int
}

// inStates lists the processes whose state in /proc is one of the given letters.
func inStates(letters string) []int {
	return slices.DeleteFunc(otherProcesses(), func(pid int) bool {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		_, state, _ := bytes.Cut(status, []byte("State:\t"))
		return len(state) == 0 || !strings.Contains(letters, string(state[:1]))
	})
}

func targetOf(pid int) int {
	if group, _ := unix.Getpgid(pid); group > 1 {
		return -group
	}
	return pid
}

func (s *signalFreezer) freeze() error {
	if s.targets == nil {
		s.held = inStates("T")
	}
	return waitUntil(func() bool {
		running := inStates("RS")
		for _, pid := range running {
			target := targetOf(pid)
			unix.Kill(target, unix.SIGSTOP)
			if !slices.Contains(s.targets, target) {
				s.targets = append(s.targets, target)
			}
		}
		return len(running) == 0
	})
}

func (s *signalFreezer) thaw() error {
	for _, target := range slices.Backward(s.targets) {
		unix.Kill(target, unix.SIGCONT)
	}
	for _, pid := range s.held {
		if slices.Contains(s.targets, targetOf(pid)) {
			unix.Kill(pid, unix.SIGSTOP)
		}
	}
	*s = signalFreezer{}
	return nil
}

package agent

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/internal/volume"
)

const (
	// usersCgroup holds every process but the agent. However many processes it holds, they compete with the agent's
	// threads as one.
	usersCgroup = "/sys/fs/cgroup/users"
	// commandsCgroup is nested in usersCgroup, so that a container engine can make its own cgroups beside it.
	commandsCgroup = usersCgroup + "/commands"
	// reservedMemory, plus a 32nd of all memory, is left for the agent, the file server and the kernel.
	reservedMemory = 32 << 20
	// bytesPerTask makes a fork bomb meet the limit on tasks before the one on memory.
	bytesPerTask = 512 << 10
)

// openCgroup makes the users' cgroup.
func openCgroup() (*os.File, error) {
	var info unix.Sysinfo_t
	unix.Sysinfo(&info)
	total := int64(info.Totalram) * int64(info.Unit)
	err := errors.Join(
		os.WriteFile("/sys/fs/cgroup/cgroup.subtree_control", []byte("+cpu +memory +pids"), 0),
		os.MkdirAll(commandsCgroup, 0o755),
		os.WriteFile(usersCgroup+"/memory.max", fmt.Append(nil, total-total/32-reservedMemory), 0),
		os.WriteFile(usersCgroup+"/pids.max", fmt.Append(nil, total/bytesPerTask), 0),
	)
	if err != nil {
		return nil, err
	}
	return os.Open(commandsCgroup)
}

// counter returns the number that follows a key in a cgroup's file, or 0.
func counter(file, word string) int64 {
	text, _ := os.ReadFile(file)
	fields := bytes.Fields(text)
	for i := 0; i+1 < len(fields); i += 2 {
		if string(fields[i]) == word {
			n, _ := strconv.ParseInt(string(fields[i+1]), 10, 64)
			return n
		}
	}
	return 0
}

// limitHits counts how often the users' processes have run into each limit.
type limitHits struct{ memory, tasks int64 }

func (ps *processes) countLimitHits() limitHits {
	if ps.cgroup == nil {
		return limitHits{memory: killedForMemory.Load()}
	}
	return limitHits{counter(usersCgroup+"/memory.events", "oom_kill"), counter(usersCgroup+"/pids.events", "max")}
}

const tooManyTasks = "the sandbox has its limit of processes; end some, restart it, or give it a larger size"

// reason explains a command's failure by a limit that was hit between two counts, or by a full disk. Otherwise it
// returns "".
func (was limitHits) reason(now limitHits) string {
	var disk unix.Statfs_t
	switch {
	case now.memory > was.memory:
		return "the sandbox ran out of memory, and a process was killed; use less, or give it a larger size"
	case now.tasks > was.tasks:
		return tooManyTasks
	case unix.Statfs(sandbox.Root, &disk) == nil &&
		(disk.Bavail*uint64(disk.Bsize) < 2<<20 || disk.Files > 0 && disk.Ffree == 0):
		return volume.DiskFull.Error()
	}
	return ""
}

// killedForMemory counts the processes that killLargest has ended.
var killedForMemory atomic.Int64

// killLargest does under gVisor what Linux does when memory runs out, and waits for the process to end.
func killLargest() error {
	resident := func(pid int) (pages int64) {
		text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
		fmt.Sscan(string(text), new(int64), &pages)
		return pages
	}
	largest := 0
	most := int64(0)
	for _, pid := range otherProcesses() {
		if pages := resident(pid); pages > most {
			largest, most = pid, pages
		}
	}
	if largest == 0 {
		return nil
	}
	killedForMemory.Add(1)
	unix.Kill(largest, unix.SIGKILL)
	return waitUntil(func() bool { return resident(largest) == 0 })
}

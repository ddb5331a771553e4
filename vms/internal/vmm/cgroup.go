package vmm

import (
	"fmt"
	"path/filepath"

	"github.com/sandbar-edge/sandbar/internal/cgroup"
)

// burst is how many times its size a guest may use of the processors of a host that is not busy.
const burst = 4

func cgroupFor(guests *cgroup.Group, s Spec, memory, tasks int64) (*cgroup.Group, error) {
	if guests == nil {
		return nil, nil
	}
	const period = 100_000 // the kernel's default, in microseconds
	quota := burst * s.MilliCPU * period / 1000
	return guests.Make(
		filepath.Base(s.Dir),
		map[string]string{
			"memory.max":       fmt.Sprint(memory),
			"memory.oom.group": "1",
			"pids.max":         fmt.Sprint(tasks),
			"cpu.max":          fmt.Sprint(quota, period),
		},
		map[string]string{
			"memory.limit_in_bytes": fmt.Sprint(memory),
			"pids.max":              fmt.Sprint(tasks),
			"cpu.cfs_quota_us":      fmt.Sprint(quota),
		},
	)
}

func (p *process) Weigh(part float64) { p.cgroup.SetCPUWeight(part) }

func (p *process) outOfMemory() bool {
	return p.cgroup.Sum("memory.events", "memory.oom_control", "oom_kill") > 0
}

func (p *process) outOfTasks() bool { return p.cgroup.Sum("pids.events", "pids.events", "max") > 0 }

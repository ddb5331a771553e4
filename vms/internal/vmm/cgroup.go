package vmm

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

var controllers = []string{"memory", "cpu", "pids"}

// A Cgroup limits processes from the host. The nil one limits nothing.
type Cgroup struct {
	unified bool
	dirs    map[string]string // by controller
}

// OpenCgroup makes the one under which a node's guests go, with a limit on the memory of all.
// It kills what an earlier process left there.
func OpenCgroup(name string, memory int64) (*Cgroup, error) {
	parent, err := ownCgroup()
	if err == nil && parent.unified {
		err = parent.delegate()
	}
	var c *Cgroup
	if err == nil {
		parent.below(name).Remove()
		if c, err = parent.make(name, map[string]string{"memory.max": fmt.Sprint(memory)}, map[string]string{"memory.limit_in_bytes": fmt.Sprint(memory)}); err == nil && c.unified {
			err = c.enable()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot make a cgroup (%w); run as root, or as a systemd service with Delegate=yes", err)
	}
	return c, nil
}

func ownCgroup() (*Cgroup, error) {
	self, err := procfs.Self()
	if err != nil {
		return nil, err
	}
	groups, err := self.Cgroups()
	mounts, err2 := self.MountInfo()
	if err := errors.Join(err, err2); err != nil {
		return nil, err
	}
	c := &Cgroup{dirs: map[string]string{}}
	c.unified = !slices.ContainsFunc(groups, func(g procfs.Cgroup) bool { return slices.Contains(g.Controllers, "memory") })
	for _, controller := range controllers {
		group := slices.IndexFunc(groups, func(g procfs.Cgroup) bool {
			return c.unified && g.HierarchyID == 0 || slices.Contains(g.Controllers, controller)
		})
		mount := slices.IndexFunc(mounts, func(m *procfs.MountInfo) bool {
			_, has := m.SuperOptions[controller]
			return c.unified && m.FSType == "cgroup2" || m.FSType == "cgroup" && has
		})
		if group < 0 || mount < 0 {
			return nil, fmt.Errorf("the %s controller is not mounted", controller)
		}
		c.dirs[controller] = filepath.Join(mounts[mount].MountPoint, strings.TrimPrefix(groups[group].Path, mounts[mount].Root))
	}
	return c, nil
}

// leaf is where a node goes in cgroup v2, in which one that has processes can have no
// limited children.
const leaf = "sandbar-node"

// delegate makes c a cgroup that can have limited children. If this process is not alone in
// its own, as in a login session, that is the nearest one above that can.
func (c *Cgroup) delegate() error {
	dir := strings.TrimSuffix(c.dirs["memory"], "/"+leaf)
	if procs, _ := os.ReadFile(dir + "/cgroup.procs"); string(procs) == fmt.Sprintln(os.Getpid()) && os.MkdirAll(dir+"/"+leaf, 0o755) == nil {
		os.WriteFile(dir+"/"+leaf+"/cgroup.procs", procs, 0)
	}
	for ; ; dir = filepath.Dir(dir) {
		for _, controller := range controllers {
			c.dirs[controller] = dir
		}
		if _, above := os.Stat(filepath.Dir(dir) + "/cgroup.procs"); c.enable() == nil || above != nil {
			return c.enable()
		}
	}
}

func (c *Cgroup) enable() error {
	return os.WriteFile(c.dirs["memory"]+"/cgroup.subtree_control", []byte("+"+strings.Join(controllers, " +")), 0)
}

func (c *Cgroup) below(name string) *Cgroup {
	child := &Cgroup{unified: c.unified, dirs: map[string]string{}}
	for controller, dir := range c.dirs {
		child.dirs[controller] = filepath.Join(dir, name)
	}
	return child
}

func (c *Cgroup) path(file string) string {
	controller, _, _ := strings.Cut(file, ".")
	return filepath.Join(c.dirs[controller], file)
}

// make makes a child, with the settings for its version.
func (c *Cgroup) make(name string, v2, v1 map[string]string) (_ *Cgroup, err error) {
	child, settings := c.below(name), v1
	for _, dir := range child.dirs {
		err = errors.Join(err, os.MkdirAll(dir, 0o755))
	}
	if c.unified {
		settings = v2
	}
	for file, value := range settings {
		if err == nil {
			err = os.WriteFile(child.path(file), []byte(value), 0)
		}
	}
	if err != nil {
		child.Remove()
		return nil, err
	}
	return child, nil
}

// burst is how many times its share a guest may use of a host that has room.
const burst = 4

func (c *Cgroup) forGuest(s Spec, memory, tasks int64) (*Cgroup, error) {
	if c == nil {
		return nil, nil
	}
	const period = 100_000 // the kernel's default, in microseconds
	quota := burst * s.MilliCPU * period / 1000
	return c.make(filepath.Base(s.Dir),
		map[string]string{"memory.max": fmt.Sprint(memory), "memory.oom.group": "1", "pids.max": fmt.Sprint(tasks), "cpu.max": fmt.Sprint(quota, period), "cpu.weight": fmt.Sprint(s.MilliCPU / 10)},
		map[string]string{"memory.limit_in_bytes": fmt.Sprint(memory), "pids.max": fmt.Sprint(tasks), "cpu.cfs_quota_us": fmt.Sprint(quota), "cpu.shares": fmt.Sprint(s.MilliCPU)},
	)
}

// entrances are the files to which a process writes to join.
func (c *Cgroup) entrances() (files []string) {
	if c != nil {
		for _, dir := range c.dirs {
			files = append(files, dir+"/cgroup.procs")
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(files)))
}

// sum adds up the numbers that follow some words in a file of one version or the other.
func (c *Cgroup) sum(v2, v1 string, words ...string) (total int64) {
	if c == nil {
		return 0
	} else if !c.unified {
		v2 = v1
	}
	text, _ := os.ReadFile(c.path(v2))
	for line := range strings.Lines(string(text)) {
		if word, number, _ := strings.Cut(strings.TrimSpace(line), " "); slices.Contains(words, word) {
			n, _ := strconv.ParseInt(number, 10, 64)
			total += n
		}
	}
	return total
}

func (c *Cgroup) outOfMemory() bool {
	return c.sum("memory.events", "memory.oom_control", "oom_kill") > 0
}
func (c *Cgroup) outOfTasks() bool { return c.sum("pids.events", "pids.events", "max") > 0 }
func (c *Cgroup) memoryUsed() int64 {
	return c.sum("memory.stat", "memory.stat", "anon", "rss", "shmem")
}

func members(dir string) (pids []int) {
	procs, _ := os.ReadFile(dir + "/cgroup.procs")
	for field := range strings.FieldsSeq(string(procs)) {
		if pid, _ := strconv.Atoi(field); pid > 1 {
			pids = append(pids, pid)
		}
	}
	return pids
}

// Remove kills all in a cgroup and below it, and waits some time for that.
func (c *Cgroup) Remove() {
	if c == nil {
		return
	}
	for _, top := range c.dirs {
		var dirs []string
		filepath.WalkDir(top, func(name string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				dirs = append(dirs, name)
			}
			return nil
		})
		for _, dir := range slices.Backward(dirs) {
			for deadline := time.Now().Add(30 * time.Second); unix.Rmdir(dir) == unix.EBUSY && time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
				for _, pid := range members(dir) {
					unix.Kill(pid, unix.SIGKILL)
				}
			}
		}
	}
}

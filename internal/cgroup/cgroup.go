// Package cgroup limits the memory, processor time and process count of workers and VMs, with either version of Linux's
// control groups.
//
// Own finds the node's own group. Nest makes a child for one kind of process, and Make makes a group inside that child
// for each worker or VM. A process joins a group by writing to the files that ProcsFiles names. Remove kills a group's
// processes and deletes the group.
package cgroup

import (
	"crypto/sha256"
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

// A Group is a control group. A nil *Group limits nothing.
type Group struct {
	unified bool
	dirs    map[string]string // by controller
}

// Own returns the group under which the node can make other groups. Call it before the node starts any process, because
// in cgroup v2 it may have to move the node into a child group.
func Own() (*Group, error) {
	c, err := ownCgroup()
	if err == nil && c.unified {
		err = c.delegate()
	}
	if err != nil {
		return nil, refused(err)
	}
	return c, nil
}

// NameFor returns a group name for the node whose data directory is dir. The name differs between the nodes of one
// host, and stays the same after a restart.
func NameFor(dir string) string {
	dir, _ = filepath.Abs(dir)
	return fmt.Sprintf("sandbar-%.6x", sha256.Sum256([]byte(dir)))
}

func refused(err error) error {
	return fmt.Errorf("cannot make a cgroup (%w); run as root, or as a systemd service with Delegate=yes", err)
}

// Nest makes a child group that will hold further groups. Unless memory is 0, it limits the memory of them all
// together. Nest first kills whatever an earlier node process left in a group of that name.
func (c *Group) Nest(name string, memory int64) (nested *Group, err error) {
	var v2, v1 map[string]string
	if memory != 0 {
		v2 = map[string]string{"memory.max": fmt.Sprint(memory)}
		v1 = map[string]string{"memory.limit_in_bytes": fmt.Sprint(memory)}
	}
	c.below(name).Remove()
	nested, err = c.Make(name, v2, v1)
	if err == nil && c.unified {
		err = nested.enable()
	}
	if err != nil {
		return nil, refused(err)
	}
	return nested, nil
}

func ownCgroup() (*Group, error) {
	self, err := procfs.Self()
	if err != nil {
		return nil, err
	}
	groups, err := self.Cgroups()
	mounts, err2 := self.MountInfo()
	if err := errors.Join(err, err2); err != nil {
		return nil, err
	}
	c := &Group{dirs: map[string]string{}}
	c.unified = !slices.ContainsFunc(groups, func(g procfs.Cgroup) bool {
		return slices.Contains(g.Controllers, "memory")
	})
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
		c.dirs[controller] = filepath.Join(
			mounts[mount].MountPoint,
			strings.TrimPrefix(groups[group].Path, mounts[mount].Root),
		)
	}
	return c, nil
}

// leaf is the group into which a node moves itself under cgroup v2, where a group that has processes cannot have
// children with limits.
const leaf = "sandbar-node"

// delegate points c at a group that can have children with limits. If this process shares its group with others, as in
// a login session, delegate uses the nearest ancestor that can.
func (c *Group) delegate() error {
	dir := strings.TrimSuffix(c.dirs["memory"], "/"+leaf)
	if procs, _ := os.ReadFile(dir + "/cgroup.procs"); string(procs) == fmt.Sprintln(os.Getpid()) &&
		os.MkdirAll(dir+"/"+leaf, 0o755) == nil {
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

func (c *Group) enable() error {
	return os.WriteFile(c.dirs["memory"]+"/cgroup.subtree_control", []byte("+"+strings.Join(controllers, " +")), 0)
}

func (c *Group) below(name string) *Group {
	child := &Group{unified: c.unified, dirs: map[string]string{}}
	for controller, dir := range c.dirs {
		child.dirs[controller] = filepath.Join(dir, name)
	}
	return child
}

func (c *Group) path(file string) string {
	controller, _, _ := strings.Cut(file, ".")
	return filepath.Join(c.dirs[controller], file)
}

// Make makes a child group, and writes the settings v2 or v1 to it, depending on the host's version of cgroups.
func (c *Group) Make(name string, v2, v1 map[string]string) (_ *Group, err error) {
	child := c.below(name)
	settings := v1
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

// SetCPUWeight sets the group's weight when it competes for processors. Part is a fraction from 0 to 1.
func (c *Group) SetCPUWeight(part float64) {
	if c != nil && c.unified {
		os.WriteFile(c.path("cpu.weight"), fmt.Append(nil, max(int(part*10_000), 1)), 0)
	} else if c != nil {
		os.WriteFile(c.path("cpu.shares"), fmt.Append(nil, max(int(part*100_000), 2)), 0)
	}
}

// Yield, if on is true, lets the group run only while its siblings are idle. It needs Linux 5.15.
func (c *Group) SetIdle(on bool) {
	if c != nil {
		os.WriteFile(c.path("cpu.idle"), []byte(map[bool]string{false: "0", true: "1"}[on]), 0)
	}
}

// AddToCPU moves a process into the group. Under cgroup v1 it moves the process only for the cpu controller.
func (c *Group) AddToCPU(pid int) error {
	return os.WriteFile(c.dirs["cpu"]+"/cgroup.procs", fmt.Append(nil, pid), 0)
}

// Members returns the IDs of the group's processes.
func (c *Group) Members() []int { return members(c.dirs["cpu"]) }

// ProcsFiles returns the files to which a process writes in order to join the group.
func (c *Group) ProcsFiles() (files []string) {
	if c != nil {
		for _, dir := range c.dirs {
			files = append(files, dir+"/cgroup.procs")
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(files)))
}

// Sum reads the file v2 or v1, depending on the version of cgroups, and adds up the numbers that follow the given
// words.
func (c *Group) Sum(v2, v1 string, words ...string) (total int64) {
	if c == nil {
		return 0
	}
	if !c.unified {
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

func members(dir string) (pids []int) {
	procs, _ := os.ReadFile(dir + "/cgroup.procs")
	for field := range strings.FieldsSeq(string(procs)) {
		if pid, _ := strconv.Atoi(field); pid > 1 {
			pids = append(pids, pid)
		}
	}
	return pids
}

// Remove kills every process in the group and its descendants, and deletes the groups. It waits up to 30 s for each.
func (c *Group) Remove() {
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
			for deadline := time.Now().Add(30 * time.Second); unix.Rmdir(dir) == unix.EBUSY &&
				time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
				for _, pid := range members(dir) {
					unix.Kill(pid, unix.SIGKILL)
				}
			}
		}
	}
}

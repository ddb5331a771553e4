package agent

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// hasProcesses reports whether any process runs beside the agent. As init it is an ancestor of all.
func hasProcesses() bool {
	var info unix.Siginfo
	return unix.Waitid(unix.P_ALL, 0, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) != unix.ECHILD
}

// otherProcesses lists all but the agent, in order.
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

// A mapping is a process's, of a file.
type mapping struct{ permissions, path string }

func mappings(pid int) (all []mapping) {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	for line := range strings.Lines(string(text)) {
		if head, name, found := strings.Cut(strings.TrimSuffix(line, "\n"), " /"); found {
			all = append(all, mapping{strings.Fields(head)[1], "/" + name})
		}
	}
	return all
}

// inMemory reports whether a path that a process holds is not on the volume.
func inMemory(path string) bool {
	prefixes := []string{"/dev/", "/proc/", "/memfd:", "/SYSV"}
	return !strings.HasPrefix(path, "/") ||
		slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(path, p) })
}

// A hold is a process's on a file or a directory.
type hold struct {
	pid int
	// path ends in " (deleted)" if the file has been removed.
	path string
	// link is the hold's own in /proc. It is empty for a mapping.
	link string
}

// holds lists what processes have open, have mapped, run or work in.
func holds() (all []hold) {
	for _, pid := range otherProcesses() {
		dir := fmt.Sprint("/proc/", pid)
		links, _ := filepath.Glob(dir + "/fd/*")
		for _, link := range append(links, dir+"/cwd", dir+"/exe") {
			path, _ := os.Readlink(link)
			all = append(all, hold{pid, path, link})
		}
		for _, m := range mappings(pid) {
			all = append(all, hold{pid: pid, path: m.path})
		}
	}
	return slices.DeleteFunc(all, func(h hold) bool { return inMemory(h.path) })
}

// watchers returns what /proc says of each inotify descriptor.
func watchers() (infos []string) {
	links, _ := filepath.Glob("/proc/[0-9]*/fd/*")
	for _, link := range links {
		if target, _ := os.Readlink(link); inMemory(target) && strings.Contains(target, "inotify") {
			info, _ := os.ReadFile(strings.Replace(link, "/fd/", "/fdinfo/", 1))
			infos = append(infos, string(info))
		}
	}
	return infos
}

// writes reports whether the hold is a descriptor that can write.
func (h hold) writes() bool {
	if !strings.Contains(h.link, "/fd/") {
		return false
	}
	info, _ := os.ReadFile(strings.Replace(h.link, "/fd/", "/fdinfo/", 1))
	_, rest, _ := strings.Cut(string(info), "flags:")
	var flags int
	fmt.Sscanf(rest, "%o", &flags)
	return flags&unix.O_ACCMODE != unix.O_RDONLY
}

// processName is the name of a process's program.
func processName(pid int) string {
	name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
	return strings.TrimSpace(string(name))
}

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

// hasProcesses reports whether any process but the agent exists. As init, the agent is an ancestor of them all.
func hasProcesses() bool {
	var info unix.Siginfo
	return unix.Waitid(unix.P_ALL, 0, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) != unix.ECHILD
}

// otherProcesses lists the PIDs of all processes but the agent, in ascending order.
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

// A mapping is a file that a process has mapped into memory.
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

// inMemory reports whether a path from /proc names something that is not on the volume, such as a pipe or a device.
func inMemory(path string) bool {
	prefixes := []string{"/dev/", "/proc/", "/memfd:", "/SYSV"}
	return !strings.HasPrefix(path, "/") ||
		slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(path, p) })
}

// An openFile is one process's reference to a file or a directory.
type openFile struct {
	pid int
	// path ends in " (deleted)" if the file has been removed.
	path string
	// link is the reference's path in /proc. It is empty for a mapping.
	link string
}

// openFiles lists the files that processes have open, have mapped, are executing or use as their working directory.
func openFiles() (all []openFile) {
	for _, pid := range otherProcesses() {
		dir := fmt.Sprint("/proc/", pid)
		links, _ := filepath.Glob(dir + "/fd/*")
		for _, link := range append(links, dir+"/cwd", dir+"/exe") {
			path, _ := os.Readlink(link)
			all = append(all, openFile{pid, path, link})
		}
		for _, m := range mappings(pid) {
			all = append(all, openFile{pid: pid, path: m.path})
		}
	}
	return slices.DeleteFunc(all, func(h openFile) bool { return inMemory(h.path) })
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

// writes reports whether the reference is a descriptor that is open for writing.
func (h openFile) writes() bool {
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

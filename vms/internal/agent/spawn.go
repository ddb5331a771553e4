package agent

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/layout"
)

// An account is a line of /etc/passwd, with its groups.
type account struct {
	syscall.Credential
	name, home, shell string
}

// readRegularFile returns a file's text. It returns "" if a user has replaced the file with a pipe or a device, which
// might never end.
func readRegularFile(file string) string {
	if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	text, _ := os.ReadFile(file)
	return string(text)
}

func records(file string, fields int) (all [][]string) {
	for line := range strings.Lines(readRegularFile(file)) {
		if record := strings.Split(strings.TrimSpace(line), ":"); len(record) == fields {
			all = append(all, record)
		}
	}
	return all
}

func number(text string) (uint32, bool) {
	n, err := strconv.ParseUint(text, 10, 31)
	return uint32(n), err == nil
}

// lookUpUser resolves "user" or "user:group", each a name or a number. It knows root, the default user and any number
// even if /etc/passwd is gone. A group that is given becomes the account's only group.
func lookUpUser(user string) (account, error) {
	user, only, hasGroup := strings.Cut(cmp.Or(user, layout.User), ":")
	a := account{name: user, home: "/", shell: "/bin/sh"}
	all := records("/etc/passwd", 7)
	if i := slices.IndexFunc(all, func(r []string) bool { return r[0] == user || r[2] == user }); i >= 0 {
		a.name = all[i][0]
		a.home = all[i][5]
		a.shell = all[i][6]
		a.Uid, _ = number(all[i][2])
		a.Gid, _ = number(all[i][3])
	} else if id, ok := number(cmp.Or(map[string]string{"root": "0", layout.User: strconv.Itoa(layout.UserID)}[user],
		user)); ok {
		a.Uid = id
		a.Gid = id
		if uid, gid := owner(); int(id) == uid {
			a.Gid = uint32(gid)
		}
	} else {
		return a, sandbox.Invalid.Errorf("the sandbox has no user %q", user)
	}
	groups := records("/etc/group", 4)
	if hasGroup {
		id := strings.Replace(only, "root", "0", 1)
		if i := slices.IndexFunc(groups, func(r []string) bool { return r[0] == only }); i >= 0 {
			id = groups[i][2]
		}
		a.Gid, hasGroup = number(id)
		if !hasGroup {
			return a, sandbox.Invalid.Errorf("the sandbox has no group %q", only)
		}
		return a, nil
	}
	for _, group := range groups {
		if gid, ok := number(group[2]); ok && slices.Contains(strings.Split(group[3], ","), a.name) {
			a.Groups = append(a.Groups, gid)
		}
	}
	return a, nil
}

// shimPath is the entry of PATH, with its colon, that has the replacement for sudo. It is set only under gVisor.
var shimPath string

func (a account) environment() map[string]string {
	const systemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	return map[string]string{
		"PATH":    path.Join(a.home, ".local/bin") + ":" + shimPath + systemPath,
		"HOME":    a.home,
		"USER":    a.name,
		"LOGNAME": a.name,
		"SHELL":   a.shell,
		"LANG":    "C.UTF-8",
	}
}

// A startFailure is a program that did not start, with the status that a shell would give.
type startFailure struct {
	status int
	text   string
}

func (c startFailure) Error() string { return c.text }

func findProgram(name, dir, search string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	for entry := range strings.SplitSeq(search, ":") {
		if !path.IsAbs(entry) {
			entry = path.Join(dir, entry)
		}
		if info, err := os.Stat(entry + "/" + name); err == nil && !info.IsDir() && info.Mode()&0o111 != 0 {
			return entry + "/" + name, nil
		}
	}
	return "", startFailure{127, name + ": command not found"}
}

// spawn starts a command in a process group of its own, and calls exited once the command has been reaped.
func (ps *processes) spawn(
	e sandbox.Exec,
	user account,
	files []uintptr,
	terminal bool,
	exited func(unix.WaitStatus, unix.Rusage),
) (pid int, _ error) {
	attr := &syscall.ProcAttr{
		Dir:   sandbox.Absolute(e.Cwd),
		Files: files,
		Sys:   &syscall.SysProcAttr{Setsid: true, Setctty: terminal, Credential: &user.Credential},
	}
	if f := templateSetup.Load(); f != nil && f.Workdir == attr.Dir {
		makeDirs(attr.Dir, 0o755) // a failure is reported below
	}
	if info, err := os.Stat(attr.Dir); err != nil || !info.IsDir() {
		return 0, sandbox.Invalid.Errorf("cwd %q is not a directory in the sandbox", attr.Dir)
	}
	if ps.cgroup != nil {
		attr.Sys.UseCgroupFD = true
		attr.Sys.CgroupFD = int(ps.cgroup.Fd())
	} else if !terminal { // under gVisor the group must not be orphaned; see signalFreezer
		attr.Sys.Setsid = false
		attr.Sys.Setpgid = true
	}
	env := user.environment()
	maps.Copy(env, trustVariables)
	maps.Copy(env, e.Env)
	for _, key := range slices.Sorted(maps.Keys(env)) {
		attr.Env = append(attr.Env, key+"="+env[key])
	}
	argv := e.Argv
	if e.Command != "" {
		shells := []string{"/bin/bash", "/bin/sh"}
		i := slices.IndexFunc(shells, func(shell string) bool { return unix.Access(shell, unix.X_OK) == nil })
		if i < 0 {
			return 0, startFailure{
				127,
				`the sandbox has no /bin/bash or /bin/sh; use argv, or if it once had, restore a snapshot, ` +
					`or restart it with {"resetSystem": true}`,
			}
		}
		argv = []string{shells[i], "-c", e.Command}
	}
	program, err := findProgram(argv[0], attr.Dir, env["PATH"])
	if err != nil && terminal && slices.Equal(argv, []string{"bash"}) {
		argv = []string{"sh"}
		program, err = findProgram(argv[0], attr.Dir, env["PATH"])
	}
	if err != nil {
		return 0, err
	}

	ps.spawning.RLock()
	defer ps.spawning.RUnlock()
	pid, err = syscall.ForkExec(program, argv, attr)
	switch {
	case errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.ENOMEM):
		return 0, sandbox.LimitReached.Errorf(tooManyTasks)
	case errors.Is(err, unix.ENOENT):
		return 0, startFailure{127, fmt.Sprintf("%s: %v", argv[0], err)}
	case err != nil:
		return 0, startFailure{126, fmt.Sprintf("%s: %v", argv[0], err)}
	}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.waiters[pid] = exited
	return pid, nil
}

func exitCode(status unix.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

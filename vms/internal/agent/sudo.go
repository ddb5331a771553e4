package agent

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// gVisor ignores the setuid bit, so there the agent's binary stands in for sudo. It passes
// its standard files to init, which runs the command. Then it sends the numbers of the
// signals that it gets, and is answered with the exit status.
var sudoSocket = &unix.SockaddrUnix{Name: "@sandbar-sudo"}

// A sudoRequest is what the stand-in asks of init.
type sudoRequest struct {
	sandbox.Exec
	// Login starts the command in its user's home.
	Login bool
	Umask int
}

// useUmask sets the umask for the processes that this goroutine starts, and for no others. The thread stays locked, and
// so ends with the goroutine.
func useUmask(mask int) {
	runtime.LockOSThread()
	if unix.Unshare(unix.CLONE_FS) == nil {
		unix.Umask(mask)
	}
}

func (ps *processes) serveSudo() error {
	listener, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		err = unix.Bind(listener, sudoSocket)
	}
	if err == nil {
		err = unix.Listen(listener, 64)
	}
	if err != nil {
		return err
	}
	unix.SetsockoptInt(listener, unix.SOL_SOCKET, unix.SO_PASSCRED, 1)
	go func() {
		for {
			if fd, _, err := unix.Accept4(listener, unix.SOCK_CLOEXEC); err == nil {
				go ps.runForSudo(fd)
			}
		}
	}()
	return nil
}

// receiveFiles returns the descriptors that a caller sends first, and the caller's user ID.
func receiveFiles(fd int) (files []uintptr, uid int) {
	control := make([]byte, 256)
	unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PASSCRED, 1)
	size := 0
	retryInterrupted(func() (err error) { // after any other error, the caller is nobody
		_, size, _, _, err = unix.Recvmsg(fd, make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
		return err
	})
	messages, _ := unix.ParseSocketControlMessage(control[:size])
	uid = -1
	for _, m := range messages {
		if credentials, err := unix.ParseUnixCredentials(&m); err == nil {
			uid = int(credentials.Uid)
		}
		fds, _ := unix.ParseUnixRights(&m)
		for _, fd := range fds {
			files = append(files, uintptr(fd))
		}
	}
	return files, uid
}

var allWithoutPassword = regexp.MustCompile(
	`(?m)^\s*(%?[\w.-]+)\s+ALL\s*=\s*\(\s*(?:ALL|root)[^)]*\)\s*NOPASSWD:\s*ALL\s*$`,
)

// isSudoer reports whether a user may use sudo. It understands only the lines of sudoers that allow a user or a group
// everything without a password.
func isSudoer(uid int) bool {
	caller, err := lookUpUser(strconv.Itoa(uid))
	names := []string{"ALL", caller.name}
	for _, group := range records("/etc/group", 4) {
		if gid, ok := number(group[2]); ok && (gid == caller.Gid || slices.Contains(caller.Groups, gid)) {
			names = append(names, "%"+group[0])
		}
	}
	files, _ := filepath.Glob("/etc/sudoers.d/*")
	return err == nil && slices.ContainsFunc(append(files, "/etc/sudoers"), func(file string) bool {
		return slices.ContainsFunc(
			allWithoutPassword.FindAllStringSubmatch(readRegularFile(file), -1),
			func(found []string) bool {
				return slices.Contains(names, found[1])
			},
		)
	})
}

func (ps *processes) runForSudo(fd int) {
	files, uid := receiveFiles(fd)
	conn := os.NewFile(uintptr(fd), "sudo")
	defer conn.Close()
	var e sudoRequest
	in := json.NewDecoder(io.LimitReader(conn, 4<<20))
	exited := make(chan struct{})
	pid := 0
	err := in.Decode(&e)
	user, unknown := lookUpUser(e.User)
	err = cmp.Or(err, unknown)
	if uid != 0 && !isSudoer(uid) {
		err = errors.New("only root may use it, and whom /etc/sudoers gives NOPASSWD: ALL")
	} else if err == nil && len(e.Argv) > 0 {
		if e.Login {
			e.Cwd = user.home
		}
		useUmask(e.Umask | 0o022) // as sudo does by default
		pid, err = ps.spawn(e.Exec, user, files, false, func(status unix.WaitStatus, _ unix.Rusage) {
			close(exited)
			conn.Write([]byte{byte(exitCode(status))})
		})
	}
	for i, file := range files {
		if i == 2 && err != nil {
			unix.Write(int(file), fmt.Appendln(nil, "sudo:", err))
			conn.Write([]byte{1})
		}
		unix.Close(int(file))
	}
	for more := pid != 0; more; {
		number := unix.SIGKILL // if the caller has gone
		more = in.Decode(&number) == nil
		select {
		case <-exited:
		default:
			signalCommand(pid, number)
		}
	}
}

func sudo(args []string) int {
	options, argv, err := parseSudo(args)
	if err != nil {
		fmt.Fprintln(os.Stderr, "sudo:", err)
		return 1
	}
	e := sudoRequest{Exec: sandbox.Exec{User: options.user, Argv: argv}, Login: options.login, Umask: unix.Umask(0)}
	e.Env = map[string]string{
		"SUDO_USER": os.Getenv("USER"), "SUDO_UID": fmt.Sprint(os.Getuid()), "SUDO_GID": fmt.Sprint(os.Getgid()),
	}
	e.Cwd, _ = os.Getwd()
	for _, pair := range os.Environ() {
		if key, value, _ := strings.Cut(pair, "="); options.keepEnv || slices.Contains(options.kept, key) {
			e.Env[key] = value
		}
	}
	for ; len(e.Argv) > 0 && strings.Contains(e.Argv[0], "="); e.Argv = e.Argv[1:] {
		key, value, _ := strings.Cut(e.Argv[0], "=")
		e.Env[key] = value
	}
	if options.login || options.shell {
		start := []string{"/bin/bash"}
		if options.login {
			start = append(start, "-l")
		}
		if len(e.Argv) > 0 {
			start = append(start, "-c", `"$@"`, "bash")
		}
		e.Argv = append(start, e.Argv...)
	} else if len(e.Argv) == 0 {
		return 0
	}
	status, err := askInit(e)
	if err != nil {
		fmt.Fprintln(os.Stderr, "sudo: no answer from the sandbox's init:", err)
	}
	return status
}

func askInit(e sudoRequest) (status int, _ error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err == nil {
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PASSCRED, 1)
		err = retryInterrupted(func() error { return unix.Connect(fd, sudoSocket) })
	}
	if err == nil {
		err = retryInterrupted(func() error { return unix.Sendmsg(fd, []byte{0}, unix.UnixRights(0, 1, 2), nil, 0) })
	}
	if err != nil {
		return 1, err
	}
	conn := os.NewFile(uintptr(fd), "init")
	signals := make(chan os.Signal, 4)
	signal.Notify(
		signals,
		unix.SIGHUP,
		unix.SIGINT,
		unix.SIGQUIT,
		unix.SIGTERM,
		unix.SIGUSR1,
		unix.SIGUSR2,
		unix.SIGWINCH,
	)
	out := json.NewEncoder(conn)
	out.Encode(e)
	go func() {
		for number := range signals {
			out.Encode(number)
		}
	}()
	answer := []byte{1}
	_, err = conn.Read(answer)
	return int(answer[0]), err
}

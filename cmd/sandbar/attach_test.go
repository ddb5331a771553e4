package main

import (
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/cmd/internal/lab"
	"github.com/sandbar-edge/sandbar/internal/rig"
)

// A terminalProcess is a command that runs in a pseudo-terminal of its own.
type terminalProcess struct {
	server
	t        *testing.T
	keyboard *os.File
	tty      *os.File
	settings unix.Termios
}

func (u *user) sit(line string) *terminalProcess {
	keyboard, tty, err := pty.Open()
	if err != nil {
		u.t.Fatal(err)
	}
	s := &terminalProcess{server: server{cmd: u.shell("exec " + line)}, t: u.t, keyboard: keyboard, tty: tty}
	pty.Setsize(tty, &pty.Winsize{Cols: 100, Rows: 30})
	s.settings = s.termios()
	s.cmd.Stdin = tty
	s.cmd.Stdout = tty
	s.cmd.Stderr = tty
	s.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := s.cmd.Start(); err != nil {
		u.t.Fatal(err)
	}
	u.t.Cleanup(func() {
		s.cmd.Process.Kill()
		tty.Close()
		keyboard.Close()
	})
	go io.Copy(&s.server, keyboard)
	return s
}

func (s *terminalProcess) termios() unix.Termios {
	settings, err := unix.IoctlGetTermios(int(s.tty.Fd()), unix.TCGETS)
	if err != nil {
		s.t.Fatal(err)
	}
	return *settings
}

func (s *terminalProcess) types(keys, thenSees string) *terminalProcess {
	s.t.Helper()
	from := len(s.output())
	s.keyboard.WriteString(keys)
	if keys == "" {
		from = 0
	}
	rig.Eventually(s.t, thenSees, func() bool { return strings.Contains(s.output()[from:], thenSees) })
	return s
}

func (s *terminalProcess) exits(status int) {
	s.t.Helper()
	s.cmd.Wait()
	if s.cmd.ProcessState.ExitCode() != status || s.termios() != s.settings {
		s.t.Errorf("it exited with %v and left %+v: %q", s.cmd.ProcessState, s.termios(), s.output())
	}
	s.types("", "\x1b[m\x1b[?25h")
}

func TestAttachReconnectsAndAlwaysRestoresTheTerminal(t *testing.T) {
	u := newUser(t)
	address, _ := lab.FreeAddress()
	start := func() *server { return u.serve(u.shell("exec sandbar dev --vm-driver none --listen " + address)) }
	node := start()
	s := u.sit("sandbar attach a --shell js").types("", "> ").types("'one' + 1\r", "one1")
	watcher := u.sit("sandbar attach a activity").types("", "one1")
	node.Do(200, "GET S/a/terminals", "").Has("terminals.0.cols", "100")
	pty.Setsize(s.tty, &pty.Winsize{Cols: 60, Rows: 20})
	s.cmd.Process.Signal(syscall.SIGWINCH)
	rig.Eventually(t, "the size", func() bool {
		return node.Try("GET S/a/terminals", "").Get("terminals.0.cols") == "60"
	})

	node.stop(syscall.SIGTERM)
	node = start()
	s.types("'two' + 2\r", "two2").types("\x1d", "Detached").exits(0)
	watcher.types("", "two2").types("\x03", "Detached").exits(0)

	s = u.sit("sandbar attach a --detach-key ctrl-q").types("", "two2")
	s.cmd.Process.Signal(syscall.SIGHUP)
	s.exits(0)
	s = u.sit("sandbar attach a").types("", "two2")
	node.Do(204, "DELETE S/a/terminals/main", "")
	s.exits(129)
	s = u.sit("sandbar attach a --shell js").types("", "> ")
	node.stop(syscall.SIGKILL)
	s.types("", "trying again")
	for range 400 {
		s.types("x", "")
		time.Sleep(time.Millisecond) // Pause, so that each write is read separately.
	}
	s.types("\x1d", "Detached").exits(0)

	node = start()
	s = u.sit("sandbar attach a --shell js").types("", "> ")
	node.Do(204, "DELETE S/a", "")
	s.types("", "deleted").exits(2)
	u.sh(`printf '6 * 7\r\004' | sandbar attach b --shell js`, 0, "42")
	u.sh("sandbar attach b --detach-key x", 2, "--detach-key")
	u.sh("sandbar attach b none --watch", 2, "no terminal session")
}

func TestAttachGoesOnWhenItsSessionIsLostWithTheOwner(t *testing.T) {
	u := newUser(t)
	nodes := u.serve(u.shell("exec " + dev + " --nodes 3"))
	u.sh("sandbar run a 1 && sandbar move a --region eu-west && echo hello | sandbar cp - a:f", 0, "dev-2")
	s := u.sit("sandbar attach a --shell js").types("", "> ").types("'one' + 1\r", "one1")
	pid, _ := strconv.Atoi(regexp.MustCompile(`dev-2 .* pid (\d+)`).FindStringSubmatch(nodes.output())[1])
	syscall.Kill(pid, syscall.SIGKILL)
	rig.Eventually(t, "another session", func() bool { return strings.Count(s.output(), "Ctrl-D ends") == 2 })
	s.types("'two' + 2\r", "two2").types("\x1d", "Detached").exits(0)
}

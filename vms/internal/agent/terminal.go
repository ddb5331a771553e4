package agent

import (
	"errors"
	"os"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

const (
	// terminalBacklog bounds a terminal's unread output. It is small, because all of it is still shown after a Ctrl-C.
	terminalBacklog = 2 * maxPart
	// drainTimeout is how long to wait for more output after a terminal's program has exited.
	drainTimeout = 50 * time.Millisecond
)

func openTerminal(window sandbox.Window, user account) (master, slave *os.File, _ error) {
	blocking, slave, err := pty.Open()
	if err != nil {
		return nil, nil, err
	}
	defer blocking.Close()
	slave.Chown(int(user.Uid), -1) // if this fails, the user merely cannot reopen the terminal by name
	fd, err := unix.FcntlInt(blocking.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err == nil {
		master, err = pollable(fd)
	}
	if err == nil {
		err = control(master, func(fd int) error { return errors.Join(setWindow(fd, window), eraseCharacters(fd)) })
	}
	if err != nil {
		master.Close()
		slave.Close()
		return nil, nil, err
	}
	return master, slave, nil
}

// control calls do with a file's descriptor. Unlike File.Fd, it leaves the file non-blocking.
func control(f *os.File, do func(fd int) error) error {
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	closed := raw.Control(func(fd uintptr) { err = do(int(fd)) })
	return errors.Join(closed, err)
}

func setWindow(fd int, window sandbox.Window) error {
	return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: uint16(window.Rows), Col: uint16(window.Cols)})
}

// eraseCharacters makes Backspace erase all the bytes of a UTF-8 character.
func eraseCharacters(fd int) error {
	settings, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	if err != nil {
		return err
	}
	settings.Iflag |= unix.IUTF8
	return unix.IoctlSetTermios(fd, unix.TCSETS, settings)
}

// collectTerminal logs a terminal's output until its program has exited, and then the output that remains. A child that
// keeps printing is cut off.
func (p *process) collectTerminal() {
	buffer := make([]byte, maxPart)
	for left := 4 * terminalBacklog; left > 0; {
		n, err := p.stdin.Read(buffer)
		if err != nil {
			return
		}
		p.print(false, buffer[:n])
		p.mu.Lock()
		if p.reaped {
			left -= max(n, 1024)
			p.stdin.SetReadDeadline(time.Now().Add(drainTimeout))
		}
		p.mu.Unlock()
	}
}

func (ps *processes) resize(r channel.ResizeRequest) error {
	p, err := ps.find(r.ID)
	if err != nil || control(p.stdin, func(fd int) error { return setWindow(fd, r.Window) }) != nil { // it has exited
		return err
	}
	if leader := p.describe().PID; ps.cgroup == nil { // gVisor sends no SIGWINCH itself
		for _, pid := range otherProcesses() {
			if session, _ := unix.Getsid(pid); session == leader {
				unix.Kill(pid, unix.SIGWINCH)
			}
		}
	}
	return nil
}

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
	// terminalBacklog is small, since all of it is still shown after a Ctrl-C.
	terminalBacklog = 2 * maxPart
	// lastWords is how long a terminal whose program has exited is read while it has nothing.
	lastWords = 50 * time.Millisecond
)

func openTerminal(window sandbox.Window, user account) (master, slave *os.File, _ error) {
	blocking, slave, err := pty.Open()
	if err != nil {
		return nil, nil, err
	}
	defer blocking.Close()
	slave.Chown(int(user.Uid), -1) // without which it can only not be opened again by name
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

// control does not make a file block, as its Fd would.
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

// eraseCharacters makes Backspace take all of a character's bytes.
func eraseCharacters(fd int) error {
	settings, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	if err != nil {
		return err
	}
	settings.Iflag |= unix.IUTF8
	return unix.IoctlSetTermios(fd, unix.TCSETS, settings)
}

// collectTerminal logs what is printed until the program has exited, and then what it left. A
// child that goes on printing is cut off.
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
			p.stdin.SetReadDeadline(time.Now().Add(lastWords))
		}
		p.mu.Unlock()
	}
}

func (ps *processes) resize(r channel.ResizeRequest) error {
	p, err := ps.find(r.ID)
	if err != nil || control(p.stdin, func(fd int) error { return setWindow(fd, r.Window) }) != nil { // it has exited
		return err
	}
	if leader := p.describe().PID; ps.cgroup == nil { // gVisor tells nobody
		for _, pid := range otherProcesses() {
			if session, _ := unix.Getsid(pid); session == leader {
				unix.Kill(pid, unix.SIGWINCH)
			}
		}
	}
	return nil
}

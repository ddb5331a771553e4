package agent

import (
	"context"
	"errors"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

// A process is a command that the node has started, with its pipes and its log.
//
// The output of a foreground process waits until the node has taken it. A background process drops its oldest output
// instead, unless a reader holds the log.
type process struct {
	id         string
	background bool
	terminal   bool // if set, stdin is the terminal's master
	stdin      *os.File
	keyboard   *keyboard // for a terminal under gVisor
	idle       atomic.Bool

	mu        sync.Mutex
	changed   *sync.Cond
	info      sandbox.Process
	log       log
	reaped    bool
	abandoned bool
	// While holding is set, the log keeps everything from the offset held on. The timer ends the hold.
	holding *time.Timer
	held    int64
}

// holdFor is how long a process waits for a reader who may have gone.
const holdFor = 30 * time.Second

// hold keeps the log from dropping the output from an offset on, for the next holdFor. The caller holds p.mu.
func (p *process) hold(from int64) {
	p.held = max(p.held, from)
	if p.holding == nil {
		p.holding = time.AfterFunc(holdFor, p.release)
	}
	p.holding.Reset(holdFor)
	p.changed.Broadcast()
}

func (p *process) release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.holding != nil {
		p.holding.Stop()
	}
	p.holding = nil
	p.changed.Broadcast()
}

// mustWait drops what it may from a full log, and reports whether the process must still wait for a reader. The caller
// holds p.mu.
func (p *process) mustWait() bool {
	switch {
	case p.abandoned || p.background && p.holding == nil:
		p.log.trim()
		return false
	case p.background && p.log.full():
		p.log.dropBefore(p.held)
	}
	return p.log.full() || !p.background && p.terminal && p.log.end-p.log.start > terminalBacklog
}

// pipe returns a non-blocking end for the agent, and a blocking end for a child.
func pipe(input bool, owner uint32) (ours *os.File, theirs int, _ error) {
	var ends [2]int
	// Only a pipe's owner can open it as /dev/stdout, and gVisor cannot change that owner. So this thread creates the
	// pipe as the user.
	const unchanged = ^uintptr(0)
	runtime.LockOSThread()
	unix.RawSyscall(unix.SYS_SETRESUID, unchanged, uintptr(owner), unchanged)
	err := unix.Pipe2(ends[:], unix.O_CLOEXEC)
	unix.RawSyscall(unix.SYS_SETRESUID, unchanged, 0, unchanged)
	runtime.UnlockOSThread()
	if err != nil {
		return nil, -1, err
	}
	if input {
		ends[0], ends[1] = ends[1], ends[0]
	}
	ours, err = pollable(ends[0])
	return ours, ends[1], err
}

// launch starts a command, and collects its output in the background. A program that cannot be executed gives a process
// that has exited with 126 or 127, as in a shell.
func (ps *processes) launch(c channel.Command) (_ *process, err error) {
	user, err := lookUpUser(c.User)
	if err != nil {
		return nil, err
	}
	var ours [3]*os.File
	var theirs []uintptr
	var keys *keyboard
	if c.Terminal != nil {
		var slave *os.File
		if ours[0], slave, err = openTerminal(*c.Terminal, user); err == nil {
			defer slave.Close()
			theirs = []uintptr{slave.Fd(), slave.Fd(), slave.Fd()}
			if ps.cgroup == nil {
				keys = &keyboard{master: ours[0], slave: slave.Name()}
			}
		}
	}
	for i := 0; i < len(ours) && c.Terminal == nil; i++ {
		var fd int
		if ours[i], fd, err = pipe(i == 0, user.Uid); err != nil {
			break
		}
		defer unix.Close(fd)
		theirs = append(theirs, uintptr(fd))
	}
	p := &process{id: c.ID, background: c.Background, terminal: c.Terminal != nil, stdin: ours[0], keyboard: keys}
	p.changed = sync.NewCond(&p.mu)
	p.info = sandbox.Process{
		ID:        c.ID,
		State:     "running",
		Command:   strings.Clone(c.Line()[:min(len(c.Line()), 1000)]),
		KeepAwake: c.KeepAwake,
		StartedAt: time.Now(),
	}
	p.info.Cwd = sandbox.Absolute(c.Cwd)
	p.info.Terminal = p.terminal
	if c.Background && p.info.Command == c.Line() {
		p.info.Argv = c.Argv
	}
	before := ps.countLimitHits()
	var collectors sync.WaitGroup
	var deadline *time.Timer

	p.mu.Lock()
	defer p.mu.Unlock()
	if c.Held {
		p.hold(0)
	}
	if err == nil {
		p.info.PID, err = ps.spawn(c.Exec, user, theirs, p.terminal, func(status unix.WaitStatus, usage unix.Rusage) {
			p.mu.Lock()
			p.reaped = true
			p.info.Usage.WallMs = float64(time.Since(p.info.StartedAt).Microseconds()) / 1000
			p.mu.Unlock()
			if deadline != nil {
				deadline.Stop()
			}
			if p.terminal {
				p.stdin.SetReadDeadline(time.Now().Add(drainTimeout))
			} else {
				ours[1].SetReadDeadline(time.Now())
				ours[2].SetReadDeadline(time.Now())
				p.stdin.Close()
			}
			collectors.Wait()
			p.stdin.Close()
			reason := ""
			if status != 0 {
				reason = before.reason(ps.countLimitHits())
			}
			p.finish(status, usage, reason)
			if c.KeepAwake {
				ps.changed()
			}
		})
	}
	if err != nil {
		for _, f := range ours {
			f.Close()
		}
		if refused, ok := errors.AsType[startFailure](err); ok {
			p.log.add(true, []byte(refused.text+"\n"))
			p.reaped = true
			p.info.State = "exited"
			p.info.ExitCode = &refused.status
			err = nil
		}
		return p, err
	}
	if p.terminal {
		collectors.Go(p.collectTerminal)
	} else {
		collectors.Add(2)
		go p.collect(ours[1], false, collectors.Done)
		go p.collect(ours[2], true, collectors.Done)
	}
	if !c.Input {
		p.stdin.Close()
	}
	if c.TimeoutMs > 0 {
		deadline = time.AfterFunc(time.Duration(c.TimeoutMs)*time.Millisecond, p.timeOut)
	}
	return p, nil
}

var buffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// collect logs one output stream until the process has exited, which it learns from a read deadline. It then logs what
// is left in the pipe, and calls done. What a surviving child writes later is discarded.
func (p *process) collect(from *os.File, stderr bool, done func()) {
	defer from.Close()
	buffer := buffers.Get().(*[32 << 10]byte)
	defer buffers.Put(buffer)
	n, err := from.Read(buffer[:])
	for ; err == nil; n, err = from.Read(buffer[:]) {
		p.print(stderr, buffer[:n])
	}
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		done()
		return
	}
	from.SetReadDeadline(time.Time{})
	var left uint32
	if raw, err := from.SyscallConn(); err == nil {
		raw.Control(func(fd uintptr) { left, _ = unix.IoctlGetUint32(int(fd), unix.TIOCINQ) })
	}
	for err = nil; left > 0 && err == nil; left -= uint32(n) {
		n, err = from.Read(buffer[:min(int(left), len(buffer))])
		p.print(stderr, buffer[:n])
	}
	for done(); err == nil; {
		_, err = from.Read(buffer[:])
	}
}

// write sends input, and returns how much the process took before the deadline.
func (p *process) write(data []byte, deadline time.Time) (int, error) {
	p.stdin.SetWriteDeadline(deadline)
	if p.keyboard != nil {
		return p.keyboard.write(data, deadline)
	}
	return p.stdin.Write(data)
}

func (p *process) print(stderr bool, data []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.mustWait() {
		p.changed.Wait()
	}
	p.log.add(stderr, data)
	p.changed.Broadcast()
}

func (p *process) finish(status unix.WaitStatus, usage unix.Rusage, reason string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.info.State = "exited"
	p.info.ExitCode = new(exitCode(status))
	p.info.Reason = reason
	p.info.Usage.CPUMs = float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e6
	if status.Signaled() {
		p.info.Signal = unix.SignalName(status.Signal())
	}
	p.changed.Broadcast()
}

func (p *process) describe() sandbox.Process {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.info.LogBytes = p.log.end
	return p.info
}

func (p *process) running() bool { return p.describe().ExitCode == nil }

// signal signals all of a command's process groups, but not the jobs of a terminal's shell. It does nothing once the
// leader has been reaped, because the PID may have been reused.
func (p *process) signal(number unix.Signal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.reaped:
	case p.terminal:
		unix.Kill(-p.info.PID, number)
	default:
		signalCommand(p.info.PID, number)
	}
}

func (p *process) timeOut() {
	p.mu.Lock()
	p.info.TimedOut = !p.reaped
	p.mu.Unlock()
	p.signal(unix.SIGKILL)
}

func (p *process) abandon() {
	p.signal(unix.SIGKILL)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.abandoned = true
	p.changed.Broadcast()
}

// read returns the log from an offset on.
func (p *process) read(ctx context.Context, c channel.ReadRequest) (part sandbox.Log, _ error) {
	defer context.AfterFunc(ctx, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.changed.Broadcast()
	})()
	p.mu.Lock()
	defer p.mu.Unlock()
	if c.Take && !p.background {
		p.log.dropBefore(c.Offset)
		p.changed.Broadcast()
	}
	for c.Wait && c.Offset >= p.log.end && p.info.ExitCode == nil && ctx.Err() == nil {
		p.changed.Wait()
	}
	if c.Hold && ctx.Err() == nil {
		p.hold(min(c.Offset, p.log.end))
	}
	p.info.LogBytes = p.log.end
	part.Process = p.info
	part.Offset, part.Outputs = p.log.from(c.Offset)
	return part, ctx.Err()
}

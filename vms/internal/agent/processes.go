package agent

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

const (
	// Each process may hold logLimit of the agent's memory.
	maxRunning = 256
	maxExited  = 64
	// writeTimeout keeps a Write from delaying a snapshot.
	writeTimeout = 200 * time.Millisecond
)

// processes tracks the processes that the node has started. As init, the agent also reaps every orphan.
type processes struct {
	changed func()
	cgroup  *os.File // if the guest has a kernel

	// spawning is read-locked while a process starts, so that its waiter is registered before it can be reaped.
	spawning sync.RWMutex
	mu       sync.Mutex
	all      []*process // oldest first
	waiters  map[int]func(unix.WaitStatus, unix.Rusage)
}

func newProcesses(changed func()) *processes {
	ps := &processes{changed: changed, waiters: map[int]func(unix.WaitStatus, unix.Rusage){}}
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, unix.SIGCHLD)
	go func() {
		for range exits {
			for ps.reap() {
			}
			if !hasProcesses() {
				ps.changed()
			}
		}
	}()
	return ps
}

func (ps *processes) reap() (more bool) {
	var status unix.WaitStatus
	var usage unix.Rusage
	pid, err := unix.Wait4(-1, &status, unix.WNOHANG, &usage)
	if pid <= 0 {
		return err == unix.EINTR
	}
	ps.spawning.Lock()
	defer ps.spawning.Unlock()
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if exited := ps.waiters[pid]; exited != nil {
		delete(ps.waiters, pid)
		go exited(status, usage)
	}
	return true
}

func (ps *processes) serve(h channel.Handlers) {
	channel.Start.Answer(h, ps.start)
	channel.Read.Answer(h, func(ctx context.Context, c channel.ReadRequest) (sandbox.Log, error) {
		p, err := ps.find(c.ID)
		if err != nil {
			return sandbox.Log{}, err
		}
		return p.read(ctx, c)
	})
	channel.Write.Answer(h, ps.write)
	channel.Signal.Answer(h, noResult(func(s channel.SignalRequest) error {
		number := unix.SignalNum(s.Signal)
		p, err := ps.find(s.ID)
		if err == nil && number == 0 {
			return sandbox.Invalid.Errorf("there is no signal %.40q; give one such as SIGTERM or SIGKILL", s.Signal)
		}
		if err == nil {
			p.signal(number)
		}
		return err
	}))
	channel.ListBackground.Answer(h, ps.listing(true))
	channel.ListForeground.Answer(h, ps.listing(false))
	channel.Release.Answer(h, noResult(func(id string) error {
		p, err := ps.find(id)
		if err == nil {
			p.release()
		}
		return err
	}))
	channel.Resize.Answer(h, noResult(ps.resize))
	channel.MarkIdle.Answer(h, noResult(func(id string) error {
		p, err := ps.find(id)
		if err == nil {
			p.idle.Store(true)
		}
		return err
	}))
	channel.Forget.Answer(h, noResult(func(id string) error {
		ps.forget(func(p *process) bool { return p.id == id })
		return nil
	}))
}

func (ps *processes) listing(background bool) func(context.Context, channel.Nothing) ([]sandbox.Process, error) {
	return func(context.Context, channel.Nothing) (list []sandbox.Process, _ error) {
		for _, p := range ps.where(func(p *process) bool { return p.background == background }) {
			list = append(list, p.describe())
		}
		return list, nil
	}
}

func (ps *processes) where(match func(*process) bool) []*process {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(ps.all), func(p *process) bool { return !match(p) })
}

func (ps *processes) find(id string) (*process, error) {
	if found := ps.where(func(p *process) bool { return p.id == id }); len(found) > 0 {
		return found[0], nil
	}
	return nil, sandbox.NotFound.Errorf(
		"the sandbox has no process %.40q; a restart forgets all, and only the last %d that exited are kept",
		id,
		maxExited,
	)
}

func (ps *processes) forget(match func(*process) bool) {
	gone := ps.where(match)
	for _, p := range gone {
		p.abandon()
	}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.all = slices.DeleteFunc(ps.all, func(p *process) bool { return slices.Contains(gone, p) })
}

// forgetForeground kills the commands whose callers are gone after a sleep. Terminals and idle interpreters survive.
func (ps *processes) forgetForeground() {
	ps.forget(func(p *process) bool { return !p.background && !p.terminal && !p.idle.Load() })
}

func (ps *processes) keepAwake() bool {
	return len(ps.where(func(p *process) bool {
		info := p.describe()
		return info.KeepAwake && info.ExitCode == nil
	})) > 0
}

func (ps *processes) start(_ context.Context, c channel.Command) (sandbox.Process, error) {
	if len(ps.where((*process).running)) >= maxRunning {
		return sandbox.Process{}, sandbox.LimitReached.Errorf(
			"the sandbox is running its limit of %d commands; end some",
			maxRunning,
		)
	}
	if exited := ps.where(func(p *process) bool { return p.background && !p.running() }); len(exited) > maxExited {
		ps.forget(func(p *process) bool { return slices.Contains(exited[:len(exited)-maxExited], p) })
	}
	p, err := ps.launch(c)
	if err != nil {
		return sandbox.Process{}, err
	}
	ps.mu.Lock()
	ps.all = append(ps.all, p)
	ps.mu.Unlock()
	ps.changed()
	return p.describe(), nil
}

func (ps *processes) write(_ context.Context, in channel.WriteRequest) (int, error) {
	p, err := ps.find(in.ID)
	if err != nil {
		return 0, err
	}
	p.idle.Store(false)
	n, err := p.write(in.Data, time.Now().Add(writeTimeout))
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
	case err != nil:
		return n, sandbox.ProcessExited.Errorf("the process has exited, or its input is closed")
	case in.Close:
		p.stdin.Close()
	}
	return n, nil
}

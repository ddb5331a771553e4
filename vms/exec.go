package vms

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

// lateness is how long after its deadline a guest may take to report that it killed a command.
const lateness = time.Minute

func (m *Machine) command(e sandbox.Exec) channel.Command {
	c := channel.Command{ID: sandbox.NewID(), Exec: e}
	c.Env = sandbox.MergeMaps(m.opts.Spec().Env, e.Env)
	c.Stdin = ""
	c.StdinBase64 = nil
	m.asTheImageSays(&c.Exec)
	return c
}

func (m *Machine) asTheImageSays(e *sandbox.Exec) {
	if t := m.opts.Template; t != nil {
		e.Env = sandbox.MergeMaps(t.Env, e.Env)
		e.User = cmp.Or(e.User, t.User)
		e.Cwd = cmp.Or(e.Cwd, t.Workdir)
	}
}

// Exec runs a command, and boots a guest for it if need be. It gives print the output as it
// comes. When it returns the command has ended, and the tree has what it wrote.
func (m *Machine) Exec(
	ctx context.Context,
	e sandbox.Exec,
	print func(sandbox.Output) error,
) (sandbox.ExecResult, error) {
	l, err := m.ensure(ctx, true)
	if err != nil {
		return sandbox.ExecResult{}, err
	}
	defer m.keepRunning()()
	refusal := m.lastRefusal.Load()
	result, err := m.execute(ctx, l, e, print)
	// This holds even if the command exited with 0, since gVisor hides a truncate that has failed.
	if last := m.lastRefusal.Load(); last != refusal && !strings.Contains(result.Reason, "memory") {
		result.Reason = last.Error()
	}
	if err != nil && result.Usage.WallMs == 0 { // it never started
		return result, err
	}
	return result, cmp.Or(err, m.collect(l, fmt.Sprint("the command exited with ", result.ExitCode)))
}

// keepRunning keeps the guest from dozing while somebody waits for a command or a run.
func (m *Machine) keepRunning() (release func()) {
	if g := m.running.Load(); g != nil {
		return g.KeepRunning()
	}
	return func() {}
}

func (m *Machine) execute(
	ctx context.Context,
	l *life,
	e sandbox.Exec,
	print func(sandbox.Output) error,
) (result sandbox.ExecResult, err error) {
	c := m.command(e)
	input := e.Input()
	started := time.Now()
	c.TimeoutMs = cmp.Or(c.TimeoutMs, sandbox.DefaultExecTimeoutMs)
	c.Input = len(input) > 0
	if _, err := ask(m, l, channel.Start, c); err != nil {
		return result, err
	}
	errLate := errors.New("late")
	ctx, cancel := context.WithTimeoutCause(ctx, time.Duration(c.TimeoutMs)*time.Millisecond+lateness, errLate)
	defer cancel()
	if c.Input {
		go m.write(ctx, l, c.ID, input, true) // a command need not read it
	}
	var log sandbox.Log
	for err == nil && !log.Finished() {
		log, err = poll(
			ctx,
			m,
			l,
			channel.Read,
			channel.ReadRequest{ID: c.ID, Offset: log.End(), Wait: true, Take: true},
		)
		for i := 0; i < len(log.Outputs) && err == nil; i++ {
			err = print(log.Outputs[i])
		}
	}
	result.Usage.WallMs = float64(time.Since(started).Microseconds()) / 1000
	switch {
	case err == nil:
		go ask(m, l, channel.Forget, c.ID)
		result.ExitCode = *log.Process.ExitCode
		result.Exit = log.Process.Exit
		result.Usage.CPUMs = m.possibleCPU(log.Process.Usage.CPUMs, result.Usage.WallMs)
	case err == errLate:
		result.ExitCode = 137
		result.Exit = sandbox.Exit{Signal: "SIGKILL", TimedOut: true}
		err = nil
		fallthrough
	default:
		ask(m, l, channel.Forget, c.ID)
	}
	return result, err
}

// possibleCPU bounds the processor time that a guest claims.
func (m *Machine) possibleCPU(claimed, wallMs float64) float64 {
	return min(max(claimed, 0), wallMs*float64(guestKind{size: m.opts.Spec().Size}.shape().CPUs))
}

// collect brings what a command or a run has written to the tree.
func (m *Machine) collect(l *life, outcome string) error {
	err := m.brief(l, (*guest).flush)
	if public, ok := errors.AsType[*sandbox.Error](err); ok {
		return public.Code.Errorf("%s, and its last changes to files may be lost: %s", outcome, public.Detail)
	}
	return err
}

func (m *Machine) write(ctx context.Context, l *life, id string, data []byte, thenClose bool) error {
	for more := true; more; more = len(data) > 0 {
		part := data[:min(len(data), sandbox.BlockSize)]
		n, err := ask(
			m,
			l,
			channel.Write,
			channel.WriteRequest{ID: id, Data: part, Close: thenClose && len(part) == len(data)},
		)
		if err = cmp.Or(err, context.Cause(ctx)); err != nil {
			return err
		}
		data = data[min(max(n, 0), len(part)):]
	}
	return nil
}

// StartProcess starts a command in the background. Its input stays open, unless it is given one.
func (m *Machine) StartProcess(ctx context.Context, e sandbox.Exec, how sandbox.Background) (sandbox.Process, error) {
	l, err := m.ensure(ctx, true)
	if err != nil {
		return sandbox.Process{}, err
	}
	c := m.command(e)
	c.Background = true
	c.KeepAwake = how.KeepAwake
	c.Input = !how.NoInput
	c.Held = how.Held
	c.Terminal = how.Terminal
	process, err := ask(m, l, channel.Start, c)
	if input := e.Input(); err == nil && len(input) > 0 {
		go m.write(l.ctx, l, c.ID, input, true)
	}
	return process, err
}

// Processes lists those that were started in the background, oldest first.
func (m *Machine) Processes(ctx context.Context) ([]sandbox.Process, error) {
	l, err := m.ensure(ctx, m.application().Start != nil)
	if err == errNoProcesses {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return poll(ctx, m, l, channel.ListBackground, channel.Nothing{})
}

// Log returns part of a process's. With wait, it waits for more than offset, or for the exit.
func (m *Machine) Log(ctx context.Context, id string, offset int64, wait bool) (sandbox.Log, error) {
	return m.read(ctx, channel.ReadRequest{ID: id, Offset: offset, Wait: wait})
}

// Take is Log for the one reader of a terminal, whose program waits until its output is taken.
func (m *Machine) Take(ctx context.Context, id string, offset int64, wait bool) (sandbox.Log, error) {
	return m.read(ctx, channel.ReadRequest{ID: id, Offset: offset, Wait: wait, Take: true})
}

func (m *Machine) read(ctx context.Context, c channel.ReadRequest) (sandbox.Log, error) {
	l, err := m.ensure(ctx, false)
	if err != nil {
		return sandbox.Log{}, err
	}
	return poll(ctx, m, l, channel.Read, c)
}

// Hold is Log for a reader who is to miss nothing: until Release, the process waits for them.
func (m *Machine) Hold(ctx context.Context, id string, offset int64, wait bool) (sandbox.Log, error) {
	return m.read(ctx, channel.ReadRequest{ID: id, Offset: offset, Wait: wait, Hold: true})
}

// Release lets a process drop its oldest output again.
func (m *Machine) Release(ctx context.Context, id string) error {
	return order(ctx, m, channel.Release, id)
}

// Write gives a process input, as fast as it takes it.
func (m *Machine) Write(ctx context.Context, id string, data []byte, thenClose bool) error {
	l, err := m.ensure(ctx, false)
	if err != nil {
		return err
	}
	return m.write(ctx, l, id, data, thenClose)
}

// Signal sends one, such as SIGTERM, to a process and its group.
func (m *Machine) Signal(ctx context.Context, id, signal string) error {
	return order(ctx, m, channel.Signal, channel.SignalRequest{ID: id, Signal: signal})
}

// order is for a method about a process, with nothing to answer.
func order[In any](ctx context.Context, m *Machine, method channel.Method[In, channel.Nothing], in In) error {
	l, err := m.ensure(ctx, false)
	if err == nil {
		_, err = ask(m, l, method, in)
	}
	return err
}

package vms

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

// Commands starts and controls a machine's commands, background processes and terminal programs.
//
// The methods that start something boot a guest if there is none. The methods that take a process's ID only resume
// saved processes, and fail with NotFound if the process does not exist.
type Commands struct{ machine *Machine }

func (p *Commands) executor(ctx context.Context) (executor, error) {
	agent, err := p.machine.connect(ctx, bootIfNeeded)
	return newExecutor(agent, &p.machine.opts), err
}

// Exec runs a command, and passes its output to print as it arrives. When Exec returns, the command has ended and
// its writes are in the tree.
func (p *Commands) Exec(
	ctx context.Context,
	e sandbox.Exec,
	print func(sandbox.Output) error,
) (sandbox.ExecResult, error) {
	x, err := p.executor(ctx)
	if err != nil {
		return sandbox.ExecResult{}, err
	}
	defer p.machine.keepRunning()()
	lastRefusal := &p.machine.store.lastRefusal
	before := lastRefusal.Load()
	result, err := x.execute(ctx, e, print)
	// A full disk is reported even if the command exited with 0, because gVisor hides a truncate that has failed.
	if refusal := lastRefusal.Load(); refusal != before && !strings.Contains(result.Reason, "memory") {
		result.Reason = refusal.Error()
	}
	if err != nil && result.Usage.WallMs == 0 { // the command never started
		return result, err
	}
	return result, cmp.Or(err, x.agent.flushAfter(fmt.Sprint("the command exited with ", result.ExitCode)))
}

// StartProcess starts a command in the background. Its standard input stays open unless e supplies the input.
func (p *Commands) StartProcess(ctx context.Context, e sandbox.Exec, how sandbox.Background) (sandbox.Process, error) {
	x, err := p.executor(ctx)
	if err != nil {
		return sandbox.Process{}, err
	}
	c := x.command(e)
	c.Background = true
	c.KeepAwake = how.KeepAwake
	c.Input = !how.NoInput
	c.Held = how.Held
	c.Terminal = how.Terminal
	process, err := ask(x.agent, channel.Start, c)
	if input := e.Input(); err == nil && len(input) > 0 {
		go x.agent.writeInput(x.agent.ctx, c.ID, input, true)
	}
	return process, err
}

// StartTerminal starts a command in a pseudo-terminal, and returns the ID of the process. Read its output with Take,
// and call Forget once it has exited.
func (p *Commands) StartTerminal(ctx context.Context, e sandbox.Exec, window sandbox.Window) (string, error) {
	x, err := p.executor(ctx)
	if err != nil {
		return "", err
	}
	c := x.command(e)
	c.Env = sandbox.MergeMaps(map[string]string{"TERM": "xterm-256color", "COLORTERM": "truecolor"}, c.Env)
	c.Input = true
	c.Terminal = &window
	_, err = ask(x.agent, channel.Start, c)
	return c.ID, err
}

// Processes returns the background processes, oldest first.
func (p *Commands) Processes(ctx context.Context) ([]sandbox.Process, error) {
	agent, err := p.machine.connect(ctx, p.machine.opts.modeForApplication())
	if err == errNoProcesses {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return poll(ctx, agent, channel.ListBackground, channel.Nothing{})
}

// Log returns a process's output from offset on. With wait, it waits until there is such output or the process exits.
func (p *Commands) Log(ctx context.Context, id string, offset int64, wait bool) (sandbox.Log, error) {
	return p.read(ctx, channel.ReadRequest{ID: id, Offset: offset, Wait: wait})
}

// Take is like Log, but also discards the output before offset. It is for the single reader of a terminal, whose
// program blocks while too much of its output has not been taken.
func (p *Commands) Take(ctx context.Context, id string, offset int64, wait bool) (sandbox.Log, error) {
	return p.read(ctx, channel.ReadRequest{ID: id, Offset: offset, Wait: wait, Take: true})
}

// Hold is like Log, for a reader that must miss nothing. Until Release is called, a process whose log is full
// blocks instead of dropping unread output.
func (p *Commands) Hold(ctx context.Context, id string, offset int64, wait bool) (sandbox.Log, error) {
	return p.read(ctx, channel.ReadRequest{ID: id, Offset: offset, Wait: wait, Hold: true})
}

func (p *Commands) read(ctx context.Context, request channel.ReadRequest) (sandbox.Log, error) {
	agent, err := p.machine.connect(ctx, resumeOnly)
	if err != nil {
		return sandbox.Log{}, err
	}
	return poll(ctx, agent, channel.Read, request)
}

// Release undoes Hold, so that the process drops its oldest output again.
func (p *Commands) Release(ctx context.Context, id string) error {
	return control(ctx, p.machine, channel.Release, id)
}

// Write sends data to a process's standard input, as fast as the process reads it.
func (p *Commands) Write(ctx context.Context, id string, data []byte, thenClose bool) error {
	agent, err := p.machine.connect(ctx, resumeOnly)
	if err != nil {
		return err
	}
	return agent.writeInput(ctx, id, data, thenClose)
}

// Signal sends a signal, such as "SIGTERM", to a process and its group.
func (p *Commands) Signal(ctx context.Context, id, signal string) error {
	return control(ctx, p.machine, channel.Signal, channel.SignalRequest{ID: id, Signal: signal})
}

// Resize changes the window of a process that runs in a pseudo-terminal.
func (p *Commands) Resize(ctx context.Context, id string, window sandbox.Window) error {
	return control(ctx, p.machine, channel.Resize, channel.ResizeRequest{ID: id, Window: window})
}

// Forget kills a process if it is still running, and drops its log.
func (p *Commands) Forget(ctx context.Context, id string) error {
	return control(ctx, p.machine, channel.Forget, id)
}

// control calls a method that acts on an existing process and has no result.
func control[In any](ctx context.Context, m *Machine, method channel.Method[In, channel.Nothing], in In) error {
	agent, err := m.connect(ctx, resumeOnly)
	if err == nil {
		_, err = ask(agent, method, in)
	}
	return err
}

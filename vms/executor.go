package vms

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

// exitReportGrace is how long after a command's deadline the agent may take to report that it killed the command.
const exitReportGrace = time.Minute

// errDeadline is the cause of the node's own deadlines for a guest.
var errDeadline = errors.New("the guest missed a deadline")

// An executor starts commands through an agent, with the defaults of one sandbox.
type executor struct {
	agent *agentClient
	spec  func() sandbox.Spec
	// template is nil for a built-in template.
	template *sandbox.StoredTemplate
}

func newExecutor(agent *agentClient, opts *Options) executor {
	return executor{agent: agent, spec: opts.Spec, template: opts.Template}
}

// command returns the agent's form of e, with a new ID. The input is left out, because writeInput sends it.
func (x executor) command(e sandbox.Exec) channel.Command {
	c := channel.Command{ID: sandbox.NewID(), Exec: e}
	c.Env = sandbox.MergeMaps(x.spec().Env, e.Env)
	c.Stdin = ""
	c.StdinBase64 = nil
	x.applyImageDefaults(&c.Exec)
	return c
}

// applyImageDefaults fills in the ENV, USER and WORKDIR of the template's image.
func (x executor) applyImageDefaults(e *sandbox.Exec) {
	if t := x.template; t != nil {
		e.Env = sandbox.MergeMaps(t.Env, e.Env)
		e.User = cmp.Or(e.User, t.User)
		e.Cwd = cmp.Or(e.Cwd, t.Workdir)
	}
}

// execute runs a command to its end, and passes the output to print as it arrives. The command is killed if ctx
// ends or print fails. The result has a wall time unless the command never started.
func (x executor) execute(
	ctx context.Context,
	e sandbox.Exec,
	print func(sandbox.Output) error,
) (result sandbox.ExecResult, err error) {
	c := x.command(e)
	input := e.Input()
	started := time.Now()
	c.TimeoutMs = cmp.Or(c.TimeoutMs, sandbox.DefaultExecTimeoutMs)
	c.Input = len(input) > 0
	if _, err := ask(x.agent, channel.Start, c); err != nil {
		return result, err
	}
	limit := time.Duration(c.TimeoutMs)*time.Millisecond + exitReportGrace
	ctx, cancel := context.WithTimeoutCause(ctx, limit, errDeadline)
	defer cancel()
	if c.Input {
		go x.agent.writeInput(ctx, c.ID, input, true) // a failure is fine: a command need not read its input
	}
	var log sandbox.Log
	for err == nil && !log.Finished() {
		next := channel.ReadRequest{ID: c.ID, Offset: log.End(), Wait: true, Take: true}
		log, err = poll(ctx, x.agent, channel.Read, next)
		if err == nil {
			err = printAll(log, print)
		}
	}
	result.Usage.WallMs = float64(time.Since(started).Microseconds()) / 1000
	if err == nil {
		go ask(x.agent, channel.Forget, c.ID)
		result.ExitCode = *log.Process.ExitCode
		result.Exit = log.Process.Exit
		result.Usage.CPUMs = plausibleCPU(x.spec().Size, log.Process.Usage.CPUMs, result.Usage.WallMs)
		return result, nil
	}
	ask(x.agent, channel.Forget, c.ID)
	if err == errDeadline {
		result.ExitCode = 137
		result.Exit = sandbox.Exit{Signal: "SIGKILL", TimedOut: true}
		return result, nil
	}
	return result, err
}

func printAll(log sandbox.Log, print func(sandbox.Output) error) error {
	for _, output := range log.Outputs {
		if err := print(output); err != nil {
			return err
		}
	}
	return nil
}

// plausibleCPU limits the processor time that a guest claims to what a guest of its size could have used.
func plausibleCPU(size string, claimedMs, wallMs float64) float64 {
	return min(max(claimedMs, 0), wallMs*float64(guestKind{size: size}.shape().CPUs))
}

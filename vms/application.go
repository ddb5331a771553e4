package vms

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

const readyPause = 25 * time.Millisecond

// builtInApplications are started at each boot. They cannot be part of a base snapshot, because each must start after
// the guest trusts its own sandbox's certificate authority.
var builtInApplications = map[string]sandbox.Application{
	"docker": {
		Start: &sandbox.Exec{Argv: []string{"/usr/local/bin/start-docker"}, User: "root", Cwd: "/"},
		Ready: &sandbox.Readiness{
			Command:   "curl --silent --fail --unix-socket /run/docker.sock http://docker/_ping",
			TimeoutMs: 300_000,
		},
	},
	"browser": {
		Start: &sandbox.Exec{Argv: []string{"/usr/local/bin/start-browser"}},
		Ready: &sandbox.Readiness{Port: 9222, TimeoutMs: 300_000},
	},
}

// application returns what the machine starts at boot without being asked. Its Start is nil if there is nothing.
func (o *Options) application() sandbox.Application {
	switch t := o.Template; {
	case t == nil:
		return builtInApplications[o.Spec().Template]
	case t.State == sandbox.Built:
		return t.Application
	}
	return sandbox.Application{}
}

// modeForApplication is the startMode for a request that only looks for processes or ports. A new guest has those
// only if its template has an application.
func (o *Options) modeForApplication() startMode {
	if o.application().Start != nil {
		return bootIfNeeded
	}
	return resumeOnly
}

// startApplication starts the template's application, if there is one, and waits until it is ready. A failure only
// leaves a notice, so that the user can still enter the sandbox and repair it.
func (s *starter) startApplication(g *guest) {
	app := s.opts.application()
	if app.Start == nil {
		return
	}
	x := newExecutor(exclusiveClient(g), s.opts)
	err := x.startAndAwait(g.ctx, app, func(sandbox.Output) error { return nil })
	if err != nil && g.ctx.Err() == nil {
		s.notices.set(sandbox.Public(err).Detail + "; see the logs of its process")
	}
}

// startAndAwait starts an application in the background, and prints its output until it is ready.
func (x executor) startAndAwait(ctx context.Context, app sandbox.Application, print func(sandbox.Output) error) error {
	c := x.command(*app.Start)
	c.Background = true
	if _, err := ask(x.agent, channel.Start, c); err != nil {
		return err
	}
	timeout := app.Ready.Timeout()
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, errDeadline)
	defer cancel()
	problem := "its check did not end"
	var log sandbox.Log
	for {
		latest, err := x.whyNotReady(ctx, app.Ready)
		if err == nil {
			problem = latest
		} else if ctx.Err() == nil {
			return err
		}
		if log, err = x.printNewOutput(c.ID, log.End(), print); err != nil {
			return err
		}
		switch code := log.Process.ExitCode; {
		case code != nil && *code != 0: // a command that exits with 0 may have left a daemon running
			return sandbox.BuildFailed.Errorf("the application exited with %d before it was ready", *code)
		case problem == "":
			return nil
		case context.Cause(ctx) == errDeadline:
			return sandbox.BuildFailed.Errorf("the application was not ready within %v: %s", timeout, problem)
		case ctx.Err() != nil:
			return context.Cause(ctx)
		}
		sandbox.Pause(ctx, readyPause)
	}
}

// printNewOutput prints a process's output from offset on, without waiting for more. It returns the last part that
// it read.
func (x executor) printNewOutput(
	id string,
	offset int64,
	print func(sandbox.Output) error,
) (log sandbox.Log, err error) {
	const maxReads = 8 // so that a flood of output cannot delay the next check for ever
	for range maxReads {
		log, err = ask(x.agent, channel.Read, channel.ReadRequest{ID: id, Offset: offset})
		if err == nil {
			err = printAll(log, print)
		}
		offset = log.End()
		if err != nil || offset >= log.Process.LogBytes {
			break
		}
	}
	return log, err
}

// whyNotReady checks an application once. It returns "" if the application is ready.
func (x executor) whyNotReady(ctx context.Context, ready *sandbox.Readiness) (string, error) {
	if ready.Port != 0 {
		conn, err := x.agent.dial(ctx, ready.Port)
		if errors.Is(err, sandbox.PortClosed) {
			return fmt.Sprint("nothing listens on port ", ready.Port), nil
		}
		if err != nil {
			return "", err
		}
		conn.Close()
	}
	probe := ready.Probe()
	if probe == nil {
		return "", nil
	}
	probe.TimeoutMs = ready.Timeout().Milliseconds()
	var output sandbox.Capture
	result, err := x.execute(ctx, *probe, output.Add)
	if err != nil || result.ExitCode == 0 {
		return "", err
	}
	printed := output.Stderr.String() + output.Stdout.String()
	return fmt.Sprintf("its check exited with %d, and printed %.500q", result.ExitCode, printed), nil
}

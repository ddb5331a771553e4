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

// builtInApplications are started at each boot, and are in no seed, since each must first have the
// sandbox's own authority.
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

// application is what runs in the machine without anybody's asking. It may have no Start.
func (m *Machine) application() sandbox.Application {
	switch t := m.opts.Template; {
	case t == nil:
		return builtInApplications[m.opts.Spec().Template]
	case t.State == sandbox.Built:
		return t.Application
	}
	return sandbox.Application{}
}

// startApplication leaves a sandbox that can be used, and mended, even if that does not get ready. It needs m.mu.
func (m *Machine) startApplication(g *guest) {
	if app := m.application(); app.Start != nil {
		if err := m.bringUp(g.ctx, g, app, func(sandbox.Output) error {
			return nil
		}); err != nil && g.ctx.Err() == nil {
			m.notice.Store(new(sandbox.Public(err).Detail + "; see the logs of its process"))
		}
	}
}

// bringUp starts an application, and prints its output until it is ready. Its caller holds m.mu.
func (m *Machine) bringUp(
	ctx context.Context,
	g *guest,
	app sandbox.Application,
	print func(sandbox.Output) error,
) error {
	l := &life{ctx: g.ctx}
	held := &Machine{pool: m.pool, opts: m.opts, guest: g, agent: l} // with a lock of its own
	c := m.command(*app.Start)
	c.Background = true
	if _, err := ask(held, l, channel.Start, c); err != nil {
		return err
	}
	errLate := errors.New("late")
	lacks := "its check did not end"
	waiting, cancel := context.WithTimeoutCause(ctx, app.Ready.Timeout(), errLate)
	defer cancel()
	for log := (sandbox.Log{}); ; sandbox.Pause(waiting, readyPause) {
		now, err := held.unready(waiting, l, app.Ready)
		if err == nil {
			lacks = now
		} else if waiting.Err() == nil {
			return err
		}
		for reads := 0; reads == 0 || log.End() < log.Process.LogBytes && reads < 8; reads++ {
			log, err = ask(held, l, channel.Read, channel.ReadRequest{ID: c.ID, Offset: log.End()})
			for i := 0; i < len(log.Outputs) && err == nil; i++ {
				err = print(log.Outputs[i])
			}
			if err != nil {
				return err
			}
		}
		switch code := log.Process.ExitCode; {
		case code != nil && *code != 0: // with 0 it may have left a daemon
			return sandbox.BuildFailed.Errorf("the application exited with %d before it was ready", *code)
		case lacks == "":
			return nil
		case context.Cause(waiting) == errLate:
			return sandbox.BuildFailed.Errorf("the application was not ready within %v: %s", app.Ready.Timeout(), lacks)
		case waiting.Err() != nil:
			return context.Cause(waiting)
		}
	}
}

// unready says what an application still lacks, or "".
func (m *Machine) unready(ctx context.Context, l *life, ready *sandbox.Readiness) (string, error) {
	if ready.Port != 0 {
		conn, err := m.dial(ctx, l, ready.Port)
		if errors.Is(err, sandbox.PortClosed) {
			return fmt.Sprint("nothing listens on port ", ready.Port), nil
		}
		if err != nil {
			return "", err
		}
		conn.Close()
	}
	if probe := ready.Probe(); probe != nil {
		var said sandbox.Capture
		probe.TimeoutMs = ready.Timeout().Milliseconds()
		if result, err := m.execute(ctx, l, *probe, said.Add); err != nil || result.ExitCode != 0 {
			return fmt.Sprintf(
				"its check exited with %d, and printed %.500q",
				result.ExitCode,
				said.Stderr.String()+said.Stdout.String(),
			), err
		}
	}
	return "", nil
}

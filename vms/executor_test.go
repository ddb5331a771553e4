package vms

import (
	"context"
	"io"
	"maps"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

// A scriptedAgent runs no command. It answers each Read with the next of its logs, and then never again.
type scriptedAgent struct {
	logs      []sandbox.Log
	started   []channel.Command
	forgotten atomic.Int32
}

func (a *scriptedAgent) executor(t *testing.T) executor {
	h := channel.Handlers{}
	channel.Start.Answer(h, func(_ context.Context, c channel.Command) (sandbox.Process, error) {
		a.started = append(a.started, c)
		return sandbox.Process{ID: c.ID}, nil
	})
	channel.Read.Answer(h, func(ctx context.Context, r channel.ReadRequest) (sandbox.Log, error) {
		if len(a.logs) == 0 && r.Wait {
			<-ctx.Done()
		}
		if len(a.logs) == 0 {
			return sandbox.Log{Offset: r.Offset}, nil
		}
		next := a.logs[0]
		next.Offset = r.Offset
		a.logs = a.logs[1:]
		return next, nil
	})
	channel.Forget.Answer(h, func(context.Context, string) (channel.Nothing, error) {
		a.forgotten.Add(1)
		return channel.Nothing{}, nil
	})
	channel.Dial.Handle(h, func(int, *channel.Stream) error { return sandbox.PortClosed.Errorf("closed") })
	spec := sandbox.Spec{Size: "nano", Env: map[string]string{"FROM": "spec", "SPEC": "1"}}
	return executor{agent: exclusiveClient(fakeGuest(t, h)), spec: func() sandbox.Spec { return spec }}
}

func printed(text string) sandbox.Log {
	return sandbox.Log{Outputs: []sandbox.Output{{Data: []byte(text)}}}
}

func exited(code int) sandbox.Log { return sandbox.Log{Process: sandbox.Process{ExitCode: &code}} }

func TestACommandsSettingsOverrideItsSandboxsAndItsImages(t *testing.T) {
	x := new(scriptedAgent).executor(t)
	x.template = &sandbox.StoredTemplate{}
	x.template.Env = map[string]string{"FROM": "image", "SPEC": "0", "IMAGE": "1"}
	x.template.User = "app"
	x.template.Workdir = "/app"

	c := x.command(sandbox.Exec{Env: map[string]string{"FROM": "command"}, Cwd: "/tmp", Stdin: "input"})
	wantEnv := map[string]string{"FROM": "command", "SPEC": "1", "IMAGE": "1"}
	if !maps.Equal(c.Env, wantEnv) || c.User != "app" || c.Cwd != "/tmp" || c.Stdin != "" {
		t.Errorf("got %+v", c)
	}
}

func TestACommandsOutputAndExitAreReportedAndItsClaimedCPUTimeIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		last := exited(3)
		last.Process.Usage.CPUMs = 1e9
		agent := &scriptedAgent{logs: []sandbox.Log{printed("one "), printed("two"), last}}
		var output sandbox.Capture
		result, err := agent.executor(t).execute(t.Context(), sandbox.Exec{Command: "x"}, output.Add)
		synctest.Wait()
		// No time passes in this test, so the command cannot have used any.
		if err != nil || result.ExitCode != 3 || output.Stdout.String() != "one two" || result.Usage.CPUMs != 0 {
			t.Errorf("got %+v and %q: %v", result, output.Stdout.String(), err)
		}
		if agent.forgotten.Load() != 1 {
			t.Error("the agent still has the command's log")
		}
	})
}

func TestACommandTimesOutEvenIfItsGuestNeverSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		agent := &scriptedAgent{}
		result, err := agent.executor(t).execute(t.Context(), sandbox.Exec{Command: "x", TimeoutMs: 1000}, nil)
		if err != nil || !result.TimedOut || result.ExitCode != 137 || result.Usage.WallMs != 61_000 {
			t.Errorf("got %+v: %v", result, err)
		}
		if agent.forgotten.Load() != 1 {
			t.Error("the command was not killed")
		}
	})
}

func TestACommandIsKilledWhenItsOutputCannotBeDelivered(t *testing.T) {
	agent := &scriptedAgent{logs: []sandbox.Log{printed("text")}}
	_, err := agent.executor(t).execute(t.Context(), sandbox.Exec{Command: "x"}, func(sandbox.Output) error {
		return io.ErrClosedPipe
	})
	if err != io.ErrClosedPipe || agent.forgotten.Load() != 1 {
		t.Errorf("got %v, after %d kills", err, agent.forgotten.Load())
	}
}

func TestAnApplicationThatDoesNotGetReadyIsExplained(t *testing.T) {
	app := sandbox.Application{
		Start: &sandbox.Exec{Command: "serve"},
		Ready: &sandbox.Readiness{Port: 80, TimeoutMs: 2000},
	}
	for want, end := range map[string]sandbox.Log{
		"exited with 1 before it was ready":               exited(1),
		"not ready within 2s: nothing listens on port 80": exited(0),
	} {
		synctest.Test(t, func(t *testing.T) {
			agent := &scriptedAgent{logs: []sandbox.Log{printed("starting"), end}}
			var output sandbox.Capture
			fails(t, agent.executor(t).startAndAwait(t.Context(), app, output.Add), sandbox.BuildFailed, want)
			if output.Stdout.String() != "starting" || !agent.started[0].Background {
				t.Errorf("printed %q, and started %+v", output.Stdout.String(), agent.started)
			}
		})
	}
}

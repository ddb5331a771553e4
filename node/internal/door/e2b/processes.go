package e2b

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/door/httplimit"
	"github.com/sandbar-edge/sandbar/node/internal/feature/commands"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// A selection is a request about one process.
type selection struct {
	Process struct {
		PID int
		Tag string
	}
	Input  struct{ Stdin, PTY []byte }
	Signal string
	PTY    terminal
}

type terminal struct{ Size sandbox.Window }

func (t *terminal) window() (*sandbox.Window, error) {
	if t == nil {
		return nil, nil
	}
	if w := t.Size; w.Cols < 1 || w.Rows < 1 || w.Cols > 1000 || w.Rows > 500 {
		return nil, sandbox.Invalid.Errorf("a PTY has 1 to 1,000 columns, and 1 to 500 rows")
	}
	return &t.Size, nil
}

func (d *Door) processRoutes() {
	const service = "/process.Process/"
	streaming(d, service+"Start", (*visit).start)
	streaming(d, service+"Connect", func(v *visit, in *selection, send func(message) error) error {
		p, err := v.selected(in)
		if err != nil {
			return err
		}
		return v.follow(p, p.LogBytes, send)
	})
	unary(d, service+"List", (*visit).listProcesses)
	unary(d, service+"SendInput", func(v *visit, in *selection) (message, error) {
		return nil, v.writeStdin(in, append(in.Input.Stdin, in.Input.PTY...), false)
	})
	unary(d, service+"CloseStdin", func(v *visit, in *selection) (message, error) {
		return nil, v.writeStdin(in, nil, true)
	})
	unary(d, service+"SendSignal", func(v *visit, in *selection) (message, error) {
		p, err := v.selected(in)
		if err != nil {
			return nil, err
		}
		signal := in.Signal[min(len(in.Signal), len("SIGNAL_")):]
		return nil, commands.Signal.Do(v.ctx, v.target(), commands.SignalInput{ID: p.ID, Signal: signal})
	})
	unary(d, service+"Update", func(v *visit, in *selection) (message, error) {
		window, err := in.PTY.window()
		if err != nil {
			return nil, err
		}
		p, err := v.selected(in)
		if err != nil {
			return nil, err
		}
		return nil, commands.Resize.Do(v.ctx, v.target(), commands.ResizeInput{ID: p.ID, Window: *window})
	})
}

func (v *visit) processes() ([]sandbox.Process, error) {
	all, err := commands.List.Call(v.ctx, v.target(), op.None{})
	return slices.DeleteFunc(all, func(p sandbox.Process) bool { return p.ExitCode != nil }), err
}

func (v *visit) selected(in *selection) (sandbox.Process, error) {
	all, err := v.processes()
	if i := slices.IndexFunc(all, func(p sandbox.Process) bool { return p.PID == in.Process.PID }); i >= 0 {
		return all[i], nil
	}
	if in.Process.Tag != "" {
		err = unsupported("tags of processes")
	} else if err == nil {
		err = sandbox.NotFound.Errorf("the sandbox has no running command with pid %d", in.Process.PID)
	}
	return sandbox.Process{}, err
}

func (v *visit) writeStdin(in *selection, input []byte, thenClose bool) error {
	p, err := v.selected(in)
	if err != nil {
		return err
	}
	if thenClose && p.Terminal {
		return sandbox.Invalid.Errorf("a PTY's input cannot be closed; send it Ctrl-D")
	}
	_, err = commands.WriteStdin.Upload(
		v.ctx,
		v.target(),
		commands.StdinInput{ID: p.ID, Close: thenClose},
		bytes.NewReader(input),
	)
	return err
}

func (v *visit) listProcesses(*struct{}) (message, error) {
	all, err := v.processes()
	list := []message{}
	for _, p := range all {
		if len(p.Argv) == 0 {
			p.Argv = []string{p.Command}
		}
		list = append(
			list,
			message{"pid": p.PID, "config": message{"cmd": p.Argv[0], "args": p.Argv[1:], "cwd": p.Cwd}},
		)
	}
	return message{"processes": list}, err
}

func (v *visit) start(in *struct {
	Process struct {
		Cmd, Cwd string
		Args     []string
		Envs     map[string]string
	}
	PTY   *terminal
	Tag   string
	Stdin *bool
}, send func(message) error) error {
	window, err := in.PTY.window()
	if in.Tag != "" {
		return unsupported("tags of processes")
	}
	if err != nil {
		return err
	}
	e := sandbox.Exec{
		Argv: append([]string{in.Process.Cmd}, in.Process.Args...),
		Cwd:  v.absolute(in.Process.Cwd),
		Env:  in.Process.Envs,
		User: v.user,
	}
	if deadline, set := v.ctx.Deadline(); set {
		e.TimeoutMs = max(time.Until(deadline).Milliseconds(), 1)
	}
	how := sandbox.Background{Held: true, NoInput: window == nil && !unlessFalse(in.Stdin), Terminal: window}
	started, err := commands.Start.Call(v.ctx, v.target(), commands.StartInput{Exec: e, Background: how})
	if err != nil {
		return err
	}
	return v.follow(started, 0, send)
}

// follow tells of a process's end only once its files are committed.
func (v *visit) follow(p sandbox.Process, offset int64, send func(message) error) error {
	event := func(kind string, fields message) message { return message{"event": message{kind: fields}} }
	if err := send(event("start", message{"pid": p.PID})); err != nil {
		return err
	}
	send, stop := httplimit.WithHeartbeats(v.ctx, send, event("keepalive", message{}))
	defer stop()
	sendOutput := func(log sandbox.Log) (err error) {
		if log.Offset > offset {
			return sandbox.Overloaded.Errorf(
				"%d bytes of the command's output were lost, since this client read too slowly",
				log.Offset-offset,
			)
		}
		for _, output := range log.Outputs {
			stream := output.Stream()
			if p.Terminal {
				stream = "pty"
			}
			if err == nil {
				err = send(event("data", message{stream: output.Data}))
			}
		}
		p = log.Process
		offset = log.End()
		return err
	}
	want := commands.LogsInput{ID: p.ID, Offset: offset, Follow: true, Held: true}
	_, err := commands.ReadLogs.Stream(v.ctx, v.target(), want, op.Streams[sandbox.Log]{Answer: sendOutput})
	switch {
	case err != nil:
		return err
	case p.TimedOut:
		return context.DeadlineExceeded
	}
	end := message{"exitCode": *p.ExitCode, "exited": p.Signal == "", "status": fmt.Sprint("exit status ", *p.ExitCode)}
	if p.Signal != "" {
		end["exitCode"], end["status"] = -1, "ended by "+p.Signal
	}
	if p.Reason != "" {
		end["error"] = p.Reason
	} else if *p.ExitCode != 0 {
		end["error"] = end["status"]
	}
	return send(event("end", end))
}

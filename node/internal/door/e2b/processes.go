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

const processService = "/process.Process/"

// A processRequest has the fields of every request about one running process.
type processRequest struct {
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
	streaming(d, processService+"Start", (*envdCall).start)
	streaming(d, processService+"Connect", func(v *envdCall, in *processRequest, send func(message) error) error {
		p, err := v.findProcess(in)
		if err != nil {
			return err
		}
		return v.follow(p, p.LogBytes, send)
	})
	unary(d, processService+"List", (*envdCall).listProcesses)
	unary(d, processService+"SendInput", func(v *envdCall, in *processRequest) (message, error) {
		return nil, v.writeStdin(in, append(in.Input.Stdin, in.Input.PTY...), false)
	})
	unary(d, processService+"CloseStdin", func(v *envdCall, in *processRequest) (message, error) {
		return nil, v.writeStdin(in, nil, true)
	})
	unary(d, processService+"SendSignal", func(v *envdCall, in *processRequest) (message, error) {
		p, err := v.findProcess(in)
		if err != nil {
			return nil, err
		}
		signal := in.Signal[min(len(in.Signal), len("SIGNAL_")):]
		return nil, commands.Signal.Do(v.ctx, v.target(), commands.SignalInput{ID: p.ID, Signal: signal})
	})
	unary(d, processService+"Update", func(v *envdCall, in *processRequest) (message, error) {
		window, err := in.PTY.window()
		if err != nil {
			return nil, err
		}
		p, err := v.findProcess(in)
		if err != nil {
			return nil, err
		}
		return nil, commands.Resize.Do(v.ctx, v.target(), commands.ResizeInput{ID: p.ID, Window: *window})
	})
}

func (v *envdCall) processes() ([]sandbox.Process, error) {
	all, err := commands.List.Call(v.ctx, v.target(), op.None{})
	return slices.DeleteFunc(all, func(p sandbox.Process) bool { return p.ExitCode != nil }), err
}

func (v *envdCall) findProcess(in *processRequest) (sandbox.Process, error) {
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

func (v *envdCall) writeStdin(in *processRequest, input []byte, thenClose bool) error {
	p, err := v.findProcess(in)
	if err != nil {
		return err
	}
	if thenClose && p.Terminal {
		return sandbox.Invalid.Errorf("a PTY's input cannot be closed; send it Ctrl-D")
	}
	stdin := commands.StdinInput{ID: p.ID, Close: thenClose}
	_, err = commands.WriteStdin.Upload(v.ctx, v.target(), stdin, bytes.NewReader(input))
	return err
}

func (v *envdCall) listProcesses(*struct{}) (message, error) {
	all, err := v.processes()
	list := []message{}
	for _, p := range all {
		if len(p.Argv) == 0 {
			p.Argv = []string{p.Command}
		}
		config := message{"cmd": p.Argv[0], "args": p.Argv[1:], "cwd": p.Cwd}
		list = append(list, message{"pid": p.PID, "config": config})
	}
	return message{"processes": list}, err
}

type startRequest struct {
	Process struct {
		Cmd, Cwd string
		Args     []string
		Envs     map[string]string
	}
	PTY   *terminal
	Tag   string
	Stdin *bool
}

func (v *envdCall) start(in *startRequest, send func(message) error) error {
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
	how := sandbox.Background{Held: true, NoInput: window == nil && !trueByDefault(in.Stdin), Terminal: window}
	started, err := commands.Start.Call(v.ctx, v.target(), commands.StartInput{Exec: e, Background: how})
	if err != nil {
		return err
	}
	return v.follow(started, 0, send)
}

// follow streams a process's output from an offset. It reports the end only once the process's files are committed.
func (v *envdCall) follow(p sandbox.Process, offset int64, send func(message) error) error {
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
	return send(event("end", describeExit(p)))
}

func describeExit(p sandbox.Process) message {
	end := message{"exitCode": *p.ExitCode, "exited": p.Signal == "", "status": fmt.Sprint("exit status ", *p.ExitCode)}
	if p.Signal != "" {
		end["exitCode"] = -1
		end["status"] = "ended by " + p.Signal
	}
	if p.Reason != "" {
		end["error"] = p.Reason
	} else if *p.ExitCode != 0 {
		end["error"] = end["status"]
	}
	return end
}

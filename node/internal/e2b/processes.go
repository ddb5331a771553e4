package e2b

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/node/internal/pace"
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
		return nil, v.tell(in, op.Request{Kind: op.Stdin}, append(in.Input.Stdin, in.Input.PTY...))
	})
	unary(d, service+"CloseStdin", func(v *visit, in *selection) (message, error) {
		return nil, v.tell(in, op.Request{Kind: op.Stdin, Close: true}, nil)
	})
	unary(d, service+"SendSignal", func(v *visit, in *selection) (message, error) {
		return nil, v.tell(
			in,
			op.Request{Kind: op.Signal, Signal: in.Signal[min(len(in.Signal), len("SIGNAL_")):]},
			nil,
		)
	})
	unary(d, service+"Update", func(v *visit, in *selection) (message, error) {
		window, err := in.PTY.window()
		if err != nil {
			return nil, err
		}
		return nil, v.tell(in, op.Request{Kind: op.Resize, Background: sandbox.Background{Terminal: window}}, nil)
	})
}

func (v *visit) processes() ([]sandbox.Process, error) {
	e, err := v.one(op.Request{Kind: op.Processes})
	return slices.DeleteFunc(e.Processes, func(p sandbox.Process) bool { return p.ExitCode != nil }), err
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

func (v *visit) tell(in *selection, r op.Request, input []byte) error {
	p, err := v.selected(in)
	r.Name = p.ID
	if err != nil {
		return err
	}
	if r.Close && p.Terminal {
		return sandbox.Invalid.Errorf("a PTY's input cannot be closed; send it Ctrl-D")
	}
	return v.do(v.box.Name, r, bytes.NewReader(input), func(op.Event) error { return nil })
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
	e := &sandbox.Exec{
		Argv: append([]string{in.Process.Cmd}, in.Process.Args...),
		Cwd:  v.absolute(in.Process.Cwd),
		Env:  in.Process.Envs,
		User: v.user,
	}
	if deadline, set := v.ctx.Deadline(); set {
		e.TimeoutMs = max(time.Until(deadline).Milliseconds(), 1)
	}
	started, err := v.one(
		op.Request{
			Kind: op.Spawn,
			Exec: e,
			Background: sandbox.Background{
				Held:     true,
				NoInput:  window == nil && !unlessFalse(in.Stdin),
				Terminal: window,
			},
		},
	)
	if err != nil {
		return err
	}
	return v.follow(started.Processes[0], 0, send)
}

// follow tells of a process's end only once its files are committed.
func (v *visit) follow(p sandbox.Process, offset int64, send func(message) error) error {
	event := func(kind string, fields message) message { return message{"event": message{kind: fields}} }
	if err := send(event("start", message{"pid": p.PID})); err != nil {
		return err
	}
	send, stop := pace.Beating(v.ctx, send, event("keepalive", message{}))
	defer stop()
	err := v.do(
		v.box.Name,
		op.Request{Kind: op.Logs, Name: p.ID, Offset: offset, Stream: true, Background: sandbox.Background{Held: true}},
		nil,
		func(e op.Event) (err error) {
			if e.Log == nil {
				return nil
			}
			if e.Log.Offset > offset {
				return sandbox.Overloaded.Errorf(
					"%d bytes of the command's output were lost, since this client read too slowly",
					e.Log.Offset-offset,
				)
			}
			for _, output := range e.Log.Outputs {
				stream := output.Stream()
				if p.Terminal {
					stream = "pty"
				}
				if err == nil {
					err = send(event("data", message{stream: output.Data}))
				}
			}
			p, offset = e.Log.Process, e.Log.End()
			return err
		},
	)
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

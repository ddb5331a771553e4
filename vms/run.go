package vms

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

// Run has an interpreter evaluate a cell, and boots a guest for that if need be. The
// interpreter is a process, so its variables last as long as the machine's others. Runs that
// are not fresh must come one at a time. When it returns, the tree has what the run wrote.
func (m *Machine) Run(ctx context.Context, in sandbox.Interpreter, run sandbox.Run, print func(sandbox.Output) error) (sandbox.Result, error) {
	l, err := m.ensure(ctx, true)
	if err != nil {
		return sandbox.Result{}, err
	}
	result, err := m.evaluate(ctx, l, in, run, print)
	if err != nil || l.ctx.Err() != nil && result.Error != nil { // whoever stopped the guest has taken its files
		return result, err
	}
	return result, m.collect(l, "the run ended")
}

// RunOnce is Run in a guest with an empty workspace, which is then thrown away.
func (p *Pool) RunOnce(ctx context.Context, spec sandbox.Spec, gate Gate, in sandbox.Interpreter, run sandbox.Run, print func(sandbox.Output) error) (sandbox.Result, error) {
	m := p.NewMachine(Options{Owned: ctx, Spec: func() sandbox.Spec { return spec }, Gate: gate})
	defer m.abort(nil)
	g, err := m.startNew()
	if err == nil {
		defer g.discard()
		defer context.AfterFunc(ctx, g.discard)()
		err = g.push(channel.Scope{}, emptyWorkspace)
	}
	if err != nil {
		return sandbox.Result{}, m.cannotStart(err)
	}
	m.guest, run.Fresh = g, true
	m.trust(g)
	go m.letOut(g, g.session.Load())
	before := g.CPUUsed()
	result, err := m.evaluate(ctx, &life{ctx: ctx}, in, run, print)
	result.Usage.CPUMs, result.Usage.MemoryBytes = max(result.Usage.CPUMs, float64((g.CPUUsed()-before).Milliseconds())), g.MemoryUsed()
	return result, err
}

// An interpreter is the node's end of one.
type interpreter struct {
	*Machine
	life   *life
	id     string
	offset int64
}

// A request is a line of an interpreter's input.
type request struct {
	Mark      string          `json:"mark"`
	MaxResult int             `json:"maxResult"`
	Setup     json.RawMessage `json:"setup,omitempty"`
	Run       sandbox.Run     `json:"run"`
}

// An ending is that of an interpreter, in mid-run.
type ending struct{ sandbox.RunError }

func (e *ending) Error() string { return e.Message }

func ended(code, format string, args ...any) error {
	return &ending{*sandbox.NewRunError(code, format, args...)}
}

var errExited = errors.New("the code ended its interpreter, with status 0")

func (m *Machine) evaluate(ctx context.Context, l *life, in sandbox.Interpreter, run sandbox.Run, print func(sandbox.Output) error) (sandbox.Result, error) {
	result, it := sandbox.Result{Result: []byte("null"), Outputs: []sandbox.RichOutput{}, Tier: "vm"}, &interpreter{Machine: m, life: l, id: "." + in.Name}
	if run.Fresh {
		it.id += sandbox.NewID()
	}
	if err := it.attach(ctx, in); err != nil {
		ask(m, l, channel.Forget, it.id)
		return result, err
	}
	limit, started := cmp.Or(run.TimeoutMs, sandbox.DefaultTimeoutMs), time.Now()
	ctx, cancel := context.WithTimeoutCause(ctx, time.Duration(limit)*time.Millisecond, ended(sandbox.RunTimeout,
		"the code ran for longer than its limit of %d ms; make it faster, raise timeoutMs, or unref() the timers and servers that it should not wait for", limit))
	defer cancel()
	answer, err := it.exchange(ctx, request{Run: run}, print)
	if result.Usage.WallMs = float64(time.Since(started).Microseconds()) / 1000; err == nil {
		m.decode(answer, &result)
	}
	if err == nil && !run.Fresh {
		ask(m, l, channel.Spare, it.id) // if that fails, the next run finds it gone
		return result, nil
	} else if ask(m, l, channel.Forget, it.id); !run.Fresh {
		m.opts.Lost()
	}
	switch end, ok := errors.AsType[*ending](err); {
	case ok:
		result.Error = &end.RunError
	case err == nil || err == errExited:
	case ctx.Err() != nil || errors.Is(err, sandbox.Interrupted):
		result.Error = sandbox.NewRunError(sandbox.RunCancelled, "the run was cancelled: %v", err)
	default:
		return result, err
	}
	return result, nil
}

// attach finds the interpreter, or starts it.
func (it *interpreter) attach(ctx context.Context, in sandbox.Interpreter) error {
	log, err := ask(it.Machine, it.life, channel.Read, channel.Cursor{ID: it.id, Offset: math.MaxInt64})
	if err == nil && log.Process.ExitCode == nil {
		it.offset = log.End()
		return nil
	} else if err == nil {
		it.lose(fmt.Sprintf("the variables were lost when %s exited with %d, between runs", in.Argv[0], *log.Process.ExitCode))
		_, err = ask(it.Machine, it.life, channel.Forget, it.id)
	}
	if err != nil && !errors.Is(err, sandbox.NotFound) {
		return err
	}
	// Requests come on descriptor 3, so that the code cannot read them as its input.
	argv := append([]string{"/bin/sh", "-c", `exec "$@" 3<&0 </dev/null`, "sh"}, in.Argv...)
	if _, err := ask(it.Machine, it.life, channel.Start, channel.Command{ID: it.id, Exec: sandbox.Exec{Argv: argv}, Input: true}); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, ended(sandbox.RunTimeout, "it did not answer within %v", startTimeout))
	defer cancel()
	var said sandbox.Capture
	_, err = it.exchange(ctx, request{Setup: in.Setup}, said.Add)
	if _, ok := errors.AsType[*ending](err); ok || err == errExited {
		return sandbox.GuestFailed.Errorf(`%s did not start in the sandbox: %v. %.500s`, in.Argv[0], err, said.Stderr.String())
	}
	return err
}

// exchange sends a request, prints the output and returns the answer.
func (it *interpreter) exchange(ctx context.Context, r request, print func(sandbox.Output) error) ([]byte, error) {
	r.Mark, r.MaxResult = "\x00"+rand.Text(), sandbox.MaxResultBytes
	line, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	go it.write(ctx, it.life, it.id, append(line, '\n'), false) // if it is not read, no answer comes
	streams := map[bool]*fence{false: {mark: []byte(r.Mark)}, true: {mark: []byte(r.Mark)}}
	for !streams[false].closed || !streams[true].closed {
		log, err := poll(ctx, it.Machine, it.life, channel.Read, channel.Cursor{ID: it.id, Offset: it.offset, Wait: true})
		it.offset = log.End()
		for _, output := range log.Outputs {
			if output.Data = streams[output.Stderr].add(output.Data); len(output.Data) > 0 && err == nil {
				err = print(output)
			}
		}
		if err != nil {
			return nil, err
		} else if log.Finished() {
			return nil, explainExit(log.Process)
		}
	}
	return streams[false].held, nil
}

func explainExit(p sandbox.Process) error {
	switch {
	case strings.Contains(p.Reason, "memory"):
		return ended(sandbox.RunMemory, "%s", p.Reason)
	case p.Signal != "":
		return ended(sandbox.RunCrashed, "the interpreter ended with %s; files are intact, and variables are gone", p.Signal)
	case *p.ExitCode != 0:
		return ended(sandbox.RunException, "the interpreter exited with %d", *p.ExitCode)
	}
	return errExited
}

// decode trusts nothing in an answer, which the code can forge.
func (m *Machine) decode(answer []byte, into *sandbox.Result) {
	var outcome struct {
		Error     *sandbox.RunError
		Truncated bool
		CPUMs     float64
	}
	head, result, _ := bytes.Cut(answer, []byte("\n"))
	if json.Unmarshal(head, &outcome) != nil || !sandbox.Sendable(result, outcome.Error) {
		into.Error = sandbox.NewRunError(sandbox.RunException, "the result cannot be sent as JSON")
		return
	} else if len(result) > 0 {
		into.Result = result
	}
	into.Error, into.Truncated, into.Usage.CPUMs = outcome.Error, outcome.Truncated, m.possibleCPU(outcome.CPUMs, into.Usage.WallMs)
}

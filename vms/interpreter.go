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

// An interpreter is interrupted again and again, since it ignores that before its run has begun.
// One that has not stopped by the last time is killed.
const interruptEvery, interruptions = time.Second, 5

func (m *Machine) evaluate(
	ctx context.Context,
	l *life,
	in sandbox.Interpreter,
	run sandbox.Run,
	print func(sandbox.Output) error,
) (sandbox.Result, error) {
	result := emptyResult()
	it := &interpreter{Machine: m, life: l, id: contextID(in.Name, run.Context)}
	if run.Fresh {
		it.id = "." + sandbox.NewID()
	}
	if err := it.attach(ctx, in, run.Cwd); err != nil {
		ask(m, l, channel.Forget, it.id)
		return result, err
	}
	remedy := "make it faster, raise timeoutMs, or unref() the timers and servers that it should not wait for"
	if !run.JavaScript() {
		remedy = "make it faster, or raise timeoutMs"
	}
	limit := cmp.Or(run.TimeoutMs, sandbox.DefaultTimeoutMs)
	started := time.Now()
	ctx, cancel := context.WithTimeoutCause(
		ctx,
		time.Duration(limit)*time.Millisecond,
		ended(sandbox.RunTimeout, "the code ran for longer than its limit of %d ms; %s", limit, remedy),
	)
	defer cancel()
	patient := ctx
	settle := func() bool { return false }
	if in.Interrupts {
		patient, settle = it.interruptWith(ctx)
	}
	answer, err := it.exchange(patient, request{Run: run}, print)
	result.Usage.WallMs = float64(time.Since(started).Microseconds()) / 1000
	if err == nil {
		m.decode(answer, &result)
	}
	interrupted := settle()
	lost := err != nil
	if !lost && !run.Fresh {
		ask(m, l, channel.MarkIdle, it.id) // if that fails, the next run finds it gone
	} else {
		ask(m, l, channel.Forget, it.id)
		if !run.Fresh {
			m.opts.Lost()
		}
	}
	where := ""
	if interrupted && !lost {
		err = context.Cause(ctx)
		if result.Error != nil {
			where = result.Error.Stack
		}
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
	if where != "" {
		result.Error.Stack = where
	}
	return result, nil
}

// interruptWith interrupts the run when ctx ends, and returns a context that ends if that does
// not help. Settle must be called once the run has ended, and reports whether it was interrupted.
func (it *interpreter) interruptWith(ctx context.Context) (patient context.Context, settle func() bool) {
	patient, giveUp := context.WithCancelCause(context.WithoutCancel(ctx))
	quiet := make(chan struct{})
	unhook := context.AfterFunc(ctx, func() {
		defer close(quiet)
		defer giveUp(context.Cause(ctx))
		for range interruptions {
			if _, err := ask(
				it.Machine,
				it.life,
				channel.Signal,
				channel.SignalRequest{ID: it.id, Signal: "SIGINT"},
			); err != nil ||
				!sandbox.Pause(patient, interruptEvery) {
				return
			}
		}
	})
	return patient, func() bool {
		interrupted := !unhook()
		giveUp(nil)
		if interrupted {
			<-quiet // or the next run might get a signal
		}
		return interrupted
	}
}

// attach finds the interpreter, or starts it.
func (it *interpreter) attach(ctx context.Context, in sandbox.Interpreter, cwd string) error {
	log, err := ask(it.Machine, it.life, channel.Read, channel.ReadRequest{ID: it.id, Offset: math.MaxInt64})
	if err == nil && log.Process.ExitCode == nil {
		it.offset = log.End()
		return nil
	}
	if err == nil {
		it.lose(
			fmt.Sprintf(
				"the variables were lost when %s exited with %d, between runs",
				in.Argv[0],
				*log.Process.ExitCode,
			),
		)
		_, err = ask(it.Machine, it.life, channel.Forget, it.id)
	}
	if err != nil && !errors.Is(err, sandbox.NotFound) {
		return err
	}
	// Requests come on descriptor 3, so that the code cannot read them as its input.
	argv := append([]string{"/bin/sh", "-c", `exec "$@" 3<&0 </dev/null`, "sh"}, in.Argv...)
	c := channel.Command{ID: it.id, Exec: sandbox.Exec{Argv: argv, Cwd: cwd}, Input: true}
	it.asTheImageSays(&c.Exec)
	if _, err := ask(it.Machine, it.life, channel.Start, c); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(
		ctx,
		startTimeout,
		ended(sandbox.RunTimeout, "it did not answer within %v", startTimeout),
	)
	defer cancel()
	var said sandbox.Capture
	_, err = it.exchange(ctx, request{Setup: in.Setup}, said.Add)
	if _, ok := errors.AsType[*ending](err); ok || err == errExited {
		return sandbox.GuestFailed.Errorf(
			`%s did not start in the sandbox: %v. %s`,
			in.Argv[0],
			err,
			said.Stderr.String()[max(said.Stderr.Len()-500, 0):],
		)
	}
	return err
}

// exchange sends a request, prints the output and returns the answer.
func (it *interpreter) exchange(ctx context.Context, r request, print func(sandbox.Output) error) ([]byte, error) {
	r.Mark = "\x00" + rand.Text()
	r.MaxResult = sandbox.MaxResultBytes
	line, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	go it.write(ctx, it.life, it.id, append(line, '\n'), false) // if it is not read, no answer comes
	streams := map[bool]*answerSplitter{false: {mark: []byte(r.Mark)}, true: {mark: []byte(r.Mark)}}
	for !streams[false].closed || !streams[true].closed {
		log, err := poll(
			ctx,
			it.Machine,
			it.life,
			channel.Read,
			channel.ReadRequest{ID: it.id, Offset: it.offset, Wait: true, Take: true},
		)
		it.offset = log.End()
		for _, output := range log.Outputs {
			output.Data = streams[output.Stderr].add(output.Data)
			if len(output.Data) > 0 && err == nil {
				err = print(output)
			}
		}
		if err != nil {
			return nil, err
		}
		if log.Finished() {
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
		return ended(
			sandbox.RunCrashed,
			"the interpreter ended with %s; files are intact, and variables are gone",
			p.Signal,
		)
	case *p.ExitCode != 0:
		return ended(sandbox.RunException, "the interpreter exited with %d", *p.ExitCode)
	}
	return errExited
}

const maxOutputs = 1000

// decode trusts nothing in an answer, which the code can forge.
func (m *Machine) decode(answer []byte, into *sandbox.Result) {
	var outcome struct {
		Error          *sandbox.RunError
		Truncated      bool
		CPUMs          float64
		Outputs        [maxOutputs + 1]*sandbox.RichOutput // an array, so that any more are skipped unread
		Text           string
		ExecutionCount int
	}
	head, result, _ := bytes.Cut(answer, []byte("\n"))
	if json.Unmarshal(head, &outcome) != nil || !sandbox.Sendable(result, outcome.Error) {
		into.Error = sandbox.NewRunError(sandbox.RunException, "the result cannot be sent as JSON")
		return
	}
	if len(result) > 0 {
		into.Result = result
	}
	for _, output := range outcome.Outputs[:maxOutputs] {
		if output != nil {
			into.Outputs = append(into.Outputs, *output)
		}
	}
	into.Text = outcome.Text
	into.ExecutionCount = outcome.ExecutionCount
	into.Error, into.Truncated, into.Usage.CPUMs = outcome.Error, outcome.Truncated ||
		outcome.Outputs[maxOutputs] != nil, m.possibleCPU(
		outcome.CPUMs,
		into.Usage.WallMs,
	)
}

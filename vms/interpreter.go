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

// An interpreter is the node's handle on a process that evaluates cells. The node writes one line of JSON for each
// cell. The process prints the cell's output, and then its answer between two marks; see answerSplitter.
type interpreter struct {
	executor
	notices *notices
	// id is the ID of the process, and offset is how much of its output has been read.
	id     string
	offset int64
}

// preloadInterpreter leaves an interpreter running in a guest that is about to become a base snapshot.
func preloadInterpreter(ctx context.Context, g *guest, in sandbox.Interpreter) error {
	it := &interpreter{executor: executor{agent: exclusiveClient(g)}, id: contextID(in.Name, "")}
	if err := it.attach(ctx, in, ""); err != nil {
		return err
	}
	return callNoResult(g, channel.MarkIdle, it.id)
}

// A request is a line of an interpreter's input.
type request struct {
	Mark      string          `json:"mark"`
	MaxResult int             `json:"maxResult"`
	Setup     json.RawMessage `json:"setup,omitempty"`
	Run       sandbox.Run     `json:"run"`
}

// A runFailure is an error that ends a run without an answer, and that is reported in the run's result.
type runFailure struct{ sandbox.RunError }

func (e *runFailure) Error() string { return e.Message }

func newRunFailure(code, format string, args ...any) error {
	return &runFailure{*sandbox.NewRunError(code, format, args...)}
}

var errExited = errors.New("the code ended its interpreter, with status 0")

// SIGINT is repeated, because an interpreter ignores it until the run has begun. An interpreter that has not stopped
// after the last signal is killed.
const interruptEvery, interruptions = time.Second, 5

// evaluate runs one cell, and starts the interpreter first if necessary. A failure of the code or of the interpreter
// is reported in the result. The error is for a failure of the guest.
func (it *interpreter) evaluate(
	ctx context.Context,
	in sandbox.Interpreter,
	run sandbox.Run,
	print func(sandbox.Output) error,
) (sandbox.Result, error) {
	result := emptyResult()
	if err := it.attach(ctx, in, run.Cwd); err != nil {
		ask(it.agent, channel.Forget, it.id)
		return result, err
	}
	started := time.Now()
	ctx, cancel := withRunTimeout(ctx, run)
	defer cancel()
	exchangeCtx := ctx
	stopInterrupting := func() bool { return false }
	if in.Interrupts {
		exchangeCtx, stopInterrupting = it.interruptOnCancel(ctx)
	}
	answer, err := it.exchange(exchangeCtx, request{Run: run}, print)
	result.Usage.WallMs = float64(time.Since(started).Microseconds()) / 1000
	answered := err == nil
	if answered {
		decodeAnswer(answer, it.spec().Size, &result)
	}
	interrupted := stopInterrupting()
	switch {
	case run.Fresh:
		ask(it.agent, channel.Forget, it.id)
	case answered:
		ask(it.agent, channel.MarkIdle, it.id) // if this fails, the next run finds that the interpreter is gone
	default:
		ask(it.agent, channel.Forget, it.id)
		it.notices.onProcessesLost()
	}
	// An interrupted cell reports why it was interrupted, with the stack at which it stopped.
	stack := ""
	if interrupted && answered {
		err = context.Cause(ctx)
		if result.Error != nil {
			stack = result.Error.Stack
		}
	}
	switch failure, isFailure := errors.AsType[*runFailure](err); {
	case isFailure:
		result.Error = &failure.RunError
	case err == nil || err == errExited:
	case ctx.Err() != nil || errors.Is(err, sandbox.Interrupted):
		result.Error = sandbox.NewRunError(sandbox.RunCancelled, "the run was cancelled: %v", err)
	default:
		return result, err
	}
	if stack != "" {
		result.Error.Stack = stack
	}
	return result, nil
}

func withRunTimeout(ctx context.Context, run sandbox.Run) (context.Context, context.CancelFunc) {
	remedy := "make it faster, raise timeoutMs, or unref() the timers and servers that it should not wait for"
	if !run.JavaScript() {
		remedy = "make it faster, or raise timeoutMs"
	}
	limit := cmp.Or(run.TimeoutMs, sandbox.DefaultTimeoutMs)
	cause := newRunFailure(sandbox.RunTimeout, "the code ran for longer than its limit of %d ms; %s", limit, remedy)
	return context.WithTimeoutCause(ctx, time.Duration(limit)*time.Millisecond, cause)
}

// interruptOnCancel sends SIGINT to the interpreter when ctx ends. The returned context ends only if the signals have
// no effect. Call stop after the run; it reports whether the run was interrupted.
func (it *interpreter) interruptOnCancel(ctx context.Context) (_ context.Context, stop func() bool) {
	grace, giveUp := context.WithCancelCause(context.WithoutCancel(ctx))
	done := make(chan struct{})
	unhook := context.AfterFunc(ctx, func() {
		defer close(done)
		defer giveUp(context.Cause(ctx))
		for range interruptions {
			_, err := ask(it.agent, channel.Signal, channel.SignalRequest{ID: it.id, Signal: "SIGINT"})
			if err != nil || !sandbox.Pause(grace, interruptEvery) {
				return
			}
		}
	})
	return grace, func() bool {
		interrupted := !unhook()
		giveUp(nil)
		if interrupted {
			<-done // otherwise a late signal might hit the next run
		}
		return interrupted
	}
}

// attach finds the running interpreter process, or starts one.
func (it *interpreter) attach(ctx context.Context, in sandbox.Interpreter, cwd string) error {
	log, err := ask(it.agent, channel.Read, channel.ReadRequest{ID: it.id, Offset: math.MaxInt64})
	if err == nil && log.Process.ExitCode == nil {
		it.offset = log.End()
		return nil
	}
	if err == nil {
		code := *log.Process.ExitCode
		it.notices.processesLost(
			fmt.Sprintf("the variables were lost when %s exited with %d, between runs", in.Argv[0], code),
		)
		_, err = ask(it.agent, channel.Forget, it.id)
	}
	if err != nil && !errors.Is(err, sandbox.NotFound) {
		return err
	}
	// Requests come on descriptor 3, so that the code cannot read them as its input.
	argv := append([]string{"/bin/sh", "-c", `exec "$@" 3<&0 </dev/null`, "sh"}, in.Argv...)
	c := channel.Command{ID: it.id, Exec: sandbox.Exec{Argv: argv, Cwd: cwd}, Input: true}
	it.applyImageDefaults(&c.Exec)
	if _, err := ask(it.agent, channel.Start, c); err != nil {
		return err
	}
	tooSlow := newRunFailure(sandbox.RunTimeout, "it did not answer within %v", startTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, tooSlow)
	defer cancel()
	var output sandbox.Capture
	_, err = it.exchange(ctx, request{Setup: in.Setup}, output.Add)
	if _, ok := errors.AsType[*runFailure](err); ok || err == errExited {
		return sandbox.GuestFailed.Errorf(
			`%s did not start in the sandbox: %v. %s`,
			in.Argv[0],
			err,
			output.Stderr.String()[max(output.Stderr.Len()-500, 0):],
		)
	}
	return err
}

// exchange sends a request, prints the output and returns the answer. It reads until both streams have their closing
// mark, so that no output is left over for the next run.
func (it *interpreter) exchange(ctx context.Context, r request, print func(sandbox.Output) error) ([]byte, error) {
	r.Mark = "\x00" + rand.Text()
	r.MaxResult = sandbox.MaxResultBytes
	line, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	go it.agent.writeInput(ctx, it.id, append(line, '\n'), false) // a failure shows as a missing answer
	stdout := &answerSplitter{mark: []byte(r.Mark)}
	stderr := &answerSplitter{mark: []byte(r.Mark)}
	for !stdout.closed || !stderr.closed {
		next := channel.ReadRequest{ID: it.id, Offset: it.offset, Wait: true, Take: true}
		log, err := poll(ctx, it.agent, channel.Read, next)
		it.offset = log.End()
		for _, output := range log.Outputs {
			stream := stdout
			if output.Stderr {
				stream = stderr
			}
			output.Data = stream.add(output.Data)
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
	return stdout.held, nil
}

func explainExit(p sandbox.Process) error {
	switch {
	case strings.Contains(p.Reason, "memory"):
		return newRunFailure(sandbox.RunMemory, "%s", p.Reason)
	case p.Signal != "":
		return newRunFailure(
			sandbox.RunCrashed,
			"the interpreter ended with %s; files are intact, and variables are gone",
			p.Signal,
		)
	case *p.ExitCode != 0:
		return newRunFailure(sandbox.RunException, "the interpreter exited with %d", *p.ExitCode)
	}
	return errExited
}

const maxOutputs = 1000

// decodeAnswer parses an interpreter's answer: a line of JSON that describes the outcome, and then the result. The
// tenant's code can forge an answer, so every field is checked or bounded.
func decodeAnswer(answer []byte, size string, into *sandbox.Result) {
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
	into.Error = outcome.Error
	into.Truncated = outcome.Truncated || outcome.Outputs[maxOutputs] != nil
	into.Usage.CPUMs = plausibleCPU(size, outcome.CPUMs, into.Usage.WallMs)
}

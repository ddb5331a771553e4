package worker

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates/internal/engine"
	"github.com/sandbar-edge/sandbar/isolates/internal/wire"
)

// A run is one Job in progress.
type run struct {
	w       *worker
	call    *wire.Call
	job     wire.Job
	ctx     context.Context
	stop    context.CancelCauseFunc // the cause is a *runEnd
	fileCtx context.Context         // for file calls; in Python it outlasts ctx while the cell unwinds
	started time.Time
	isolate *engine.Isolate
	out     *output
	tasks   tasks
	// lingering says that the cell has its value, and only timers or tasks are left.
	lingering bool
	// interrupted says that Python has been told to raise KeyboardInterrupt.
	interrupted bool
	watchdog
}

func (w *worker) run(ctx context.Context, call *wire.Call) {
	r := &run{w: w, call: call}
	err := json.Unmarshal(call.Header, &r.job)
	number := r.job.Isolate
	r.isolate = w.take(number)
	wasKept := r.isolate != nil
	if err == nil && !wasKept {
		r.isolate, err = w.fresh.get()
	}
	if err != nil {
		call.Reply(wire.Message{}, err)
		return
	}
	if number == 0 { // a worker with one one-shot run serves only such runs
		engine.KeepPages()
	}

	r.started = time.Now()
	ctx, r.stop = context.WithCancelCause(ctx)
	defer r.stop(nil)
	var cancel context.CancelFunc
	r.ctx, cancel = context.WithTimeout(ctx, time.Duration(r.job.Run.TimeoutMs)*time.Millisecond)
	defer cancel()
	r.fileCtx = r.ctx
	r.out = newOutput(r.ctx, call, r.job.Stream)
	memory := int64(r.job.Run.MemoryMB) << 20
	r.isolate.Arm(r, memory)

	heapBefore, _ := r.isolate.Memory()
	outcome, result := r.execute()
	if r.abandoned() {
		// The watchdog has already answered, and has lowered this thread's priority. Let the thread end.
		r.isolate.Dispose()
		return
	}
	// V8 allows one large object beyond the limit until its next collection, so check again here. This run is not
	// blamed for what an earlier run was allowed to keep.
	heap, offHeap := r.isolate.Memory()
	if limit := max(memory, heapBefore*5/4); !outcome.Lost && heap > limit {
		if r.isolate.Collect() > limit {
			outcome = r.outOfMemory()
			result = nil
		}
		heap, offHeap = r.isolate.Memory()
	}
	r.isolate.Disarm()
	// A hard stop may have hit the interpreter's C code.
	outcome.Lost = outcome.Lost || r.job.Run.Python() && r.isolate.Stopped()
	outcome.Usage = r.usage()
	outcome.GaveUp = r.leaked
	keep := number != 0 && !outcome.Lost
	outcome.Heap = heap
	outcome.OffHeap = offHeap
	if keep {
		w.keep(number, r.isolate)
	}
	r.answer(outcome, result)

	// Most workers that hold one sandbox never get a second.
	if !keep || !wasKept && w.keeping() > 1 {
		// Let the node read the answer before this core is used for cleaning up.
		if len(w.fresh.idle) > 0 {
			time.Sleep(time.Millisecond)
		}
		if keep {
			w.fresh.fill(1) // a failure shows when an isolate is next needed
		} else {
			w.dispose(r.isolate)
			w.fresh.fill(cap(w.fresh.idle))
		}
	}
}

func (r *run) answer(outcome wire.Outcome, result []byte) {
	printed, body, truncated := r.out.finish()
	outcome.Printed = printed
	outcome.Truncated = outcome.Truncated || truncated
	r.call.Reply(wire.With(outcome, append(body, result...)), nil)
}

// execute turns the event loop until the cell is done.
func (r *run) execute() (wire.Outcome, []byte) {
	state, err := r.begin()
	for waited := false; err == nil; {
		verb, rest, _ := bytes.Cut(state, []byte(" "))
		switch string(verb) {
		case "done":
			var outcome wire.Outcome
			var report struct {
				Error          *sandbox.RunError
				Truncated      bool
				Text           string
				ExecutionCount int
			}
			line, result, _ := bytes.Cut(rest, []byte("\n"))
			if err = json.Unmarshal(line, &report); err != nil {
				break
			}
			outcome.Error = report.Error
			outcome.Truncated = report.Truncated
			switch e := report.Error; {
			case r.interrupted || r.job.Run.Python() && r.ctx.Err() != nil:
				outcome = r.explain(nil)
				result = nil
			case e != nil && r.refused() && (e.Name == "RangeError" || e.Name == "RuntimeError"):
				outcome = r.outOfMemory()
			case e != nil && e.Name == "MemoryError" && e.Code == sandbox.RunMemory: // which Python survives
				outcome.Error = r.outOfMemory().Error
			}
			if report.Error != nil && outcome.Error != nil {
				outcome.Error.Stack = report.Error.Stack
			}
			outcome.Text = report.Text
			outcome.ExecutionCount = report.ExecutionCount
			return outcome, result
		case "idle":
			err = failure(sandbox.RunTimeout, "the code waits for a promise that nothing is left to settle")
		default:
			if !waited && r.job.Isolate == 0 {
				go r.call.Back(r.ctx, wire.Waiting, wire.Message{})
			}
			waited = true
			r.lingering = string(verb) == "linger"
			delay, _ := strconv.ParseFloat(string(rest), 64)
			state, err = r.next(time.Duration(delay * float64(time.Millisecond)))
		}
	}
	return r.explain(err), nil
}

// next waits for a timer that is due after d, or for a task to finish. It then turns the event loop once.
func (r *run) next(d time.Duration) ([]byte, error) {
	if d > 0 || len(r.tasks.done) > 0 { // if both are ready, either comes first
		timer := time.NewTimer(d)
		defer timer.Stop()
		select {
		case s := <-r.tasks.done:
			if r.ctx.Err() == nil {
				return r.settle(s)
			}
		case <-timer.C:
		case <-r.ctx.Done():
		}
	}
	if err := context.Cause(r.ctx); err != nil {
		return nil, err
	}
	return r.turn(r.isolate, "fire", nil)
}

// start is Start in the runtime's host.d.ts.
type start struct {
	Cell         any               `json:"cell"`
	Tentative    bool              `json:"tentative,omitempty"`
	SourceMap    string            `json:"sourceMap,omitempty"`
	Input        json.RawMessage   `json:"input,omitempty"`
	Env          map[string]string `json:"env,omitempty"`
	Modules      map[string]string `json:"modules,omitempty"`
	Bindings     []string          `json:"bindings,omitempty"`
	Imports      *[]string         `json:"imports,omitempty"`
	Library      string            `json:"library,omitempty"`
	FilesVersion string            `json:"filesVersion"`
	MaxResult    int               `json:"maxResult"`
}

// These detect cells that need rewriting. A false match only costs time.
var (
	declares    = matcher(`\b(const|let|var|class)\b`, "const", "let", "var", "class")
	opensBraces = matcher(`(?m)(^|;)\s*\{`, "{")
)

// matcher returns a test for pattern that skips the slow regular expression if the code has none of the words.
func matcher(pattern string, words ...string) func(code string) bool {
	compiled := sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
	return func(code string) bool {
		return slices.ContainsFunc(words, func(word string) bool {
			return strings.Contains(code, word)
		}) && compiled().MatchString(code)
	}
}

// begin starts the cell. V8 can run most cells as they are. The others are first rewritten by rewrite.js, in a helper
// isolate.
func (r *run) begin() ([]byte, error) {
	if r.job.Run.Python() {
		return r.beginPython()
	}
	code := strings.TrimPrefix(r.job.Run.Code, "\ufeff")
	s := start{
		Input:        r.job.Run.Input,
		Env:          r.job.Run.Env,
		Modules:      r.job.Run.Modules,
		FilesVersion: r.job.FilesVersion,
		MaxResult:    sandbox.MaxResultBytes,
	}
	s.Bindings = r.job.Run.Bindings
	s.Imports = r.job.Imports
	s.Library = r.job.Library
	if r.job.Run.TypeScript() {
		stripped, err := r.stripCell(code)
		if err != nil {
			return nil, err
		}
		code = stripped.Code
		s.SourceMap = stripped.SourceMap
	}
	if !(r.job.Isolate != 0 && declares(code)) && !opensBraces(code) {
		s.Cell = map[string]string{"code": code}
		s.Tentative = true
		state, err := r.turn(r.isolate, "start", wire.With(s, nil).Header)
		if err != nil || string(state) != "rewrite" {
			return state, err
		}
	}
	cell, err := r.rewrite(code)
	if err != nil {
		return nil, err
	}
	s.Cell = json.RawMessage(cell)
	s.Tentative = false
	return r.turn(r.isolate, "start", wire.With(s, nil).Header)
}

// helperMemory has room for the syntax tree of the largest cell.
const helperMemory = 512 << 20

func (r *run) rewrite(code string) ([]byte, error) {
	helper, err := r.w.helpers.get()
	if err != nil {
		return nil, err
	}
	helper.Arm(r, helperMemory)
	cell, err := r.turn(helper, "rewrite", []byte(code))
	helper.Disarm()
	if err != nil || len(code) > 64<<10 { // a large cell leaves a large heap
		helper.Dispose()
	} else {
		r.w.helpers.put(helper)
	}
	return cell, err
}

// A runEnd says why a run was cut short. Its RunError is nil if the code itself asked to exit.
type runEnd struct{ *sandbox.RunError }

func (e *runEnd) Error() string { return "the run was ended" }

// explain returns the Outcome for a run that was cut short.
func (r *run) explain(err error) wire.Outcome {
	if cause := context.Cause(r.ctx); cause != nil {
		err = cause
	}
	end, ended := errors.AsType[*runEnd](err)
	timedOut := errors.Is(err, context.DeadlineExceeded) ||
		ended && end.RunError != nil && end.Code == sandbox.RunTimeout
	switch {
	case r.isolate.Exhausted() || timedOut && r.refused():
		return r.outOfMemory()
	case ended:
	case timedOut && r.lingering:
		end = failure(
			sandbox.RunTimeout,
			"timers or requests were still pending after %d ms; a run waits for them, so abort each request, "+
				"and clear each interval or call its unref()",
			r.job.Run.TimeoutMs,
		)
	case timedOut:
		end = failure(
			sandbox.RunTimeout,
			"the code ran for longer than its limit of %d ms; make it faster, or raise timeoutMs",
			r.job.Run.TimeoutMs,
		)
	case errors.Is(err, context.Canceled):
		end = failure(sandbox.RunCancelled, "the run was cancelled")
	case r.job.Run.Python():
		return wire.Outcome{
			Lost:  true,
			Error: failure(sandbox.RunCrashed, "Python ended, and its variables are gone: %.500s", err).RunError,
		}
	default:
		return wire.Outcome{
			Lost: true,
			Error: failure(sandbox.RunCrashed,
				"the JavaScript runtime failed, perhaps because the code replaced a built-in: %.500s", err).
				RunError,
		}
	}
	return wire.Outcome{Error: end.RunError}
}

// refused reports whether JavaScript was refused a large buffer. Python raises MemoryError for that, and survives.
func (r *run) refused() bool { return r.isolate.Refused() && !r.job.Run.Python() }

// outOfMemory returns an Outcome that discards the isolate, because its variables may be what fills it.
func (r *run) outOfMemory() wire.Outcome {
	end := failure(
		sandbox.RunMemory,
		"the code used more than its %d MiB of memory; work in smaller pieces, or raise memoryMb",
		r.job.Run.MemoryMB,
	)
	return wire.Outcome{Lost: true, Error: end.RunError}
}

func failure(code, format string, args ...any) *runEnd {
	return &runEnd{sandbox.NewRunError(code, format, args...)}
}

// turn calls into an isolate while the watchdog enforces the run's limits.
func (r *run) turn(isolate *engine.Isolate, op string, arg []byte) ([]byte, error) {
	runtime.LockOSThread()
	r.watch(isolate)
	answer, err := isolate.Turn(op, arg)
	if r.unwatch() {
		return nil, engine.ErrStopped // the thread stays locked, so that it ends with this goroutine
	}
	runtime.UnlockOSThread()
	if r.overCPU() && !r.interrupted {
		err = engine.ErrStopped
	}
	return answer, err
}

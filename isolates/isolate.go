package isolates

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates/internal/wire"
)

const (
	// answerGrace is how long the node waits for a worker's answer after a time limit or a cancellation.
	answerGrace = 800 * time.Millisecond
	// A worker that stays silent for brokenAfter beyond answerGrace is broken, and not just busy.
	brokenAfter = 10 * time.Second

	// A namespace's one-shot runs start a few at a time, and the rest wait in order. Starting them all at once would
	// finish no sooner, and each would hold a thread, an isolate and part of a worker meanwhile.
	startsPerCore = 4
	// A run counts as starting until it ends, begins to wait, or has lasted for startsWithin.
	startsWithin = 50 * time.Millisecond
)

// A Tenant says whose code runs, and so which workers may run it.
type Tenant struct {
	Namespace string
	// Alone is the ID of a sandbox that must have workers to itself.
	Alone string
	// Python says that the code is Python, which has workers of its own.
	Python bool
}

func (t Tenant) group(throwaway bool) group {
	return group{namespace: t.Namespace, alone: t.Alone, python: t.Python, throwaway: throwaway}
}

// A Job is a run, together with everything outside the isolate that the run may use.
type Job struct {
	Run sandbox.Run
	// Files is called once, if the code uses files.
	Files func() sandbox.Workspace
	// FilesVersion differs from an earlier job's if the files may have changed.
	FilesVersion string
	// Print, if set, gets the output as it arrives, and the Result then has none. Print may block to slow the run down,
	// but not after its context has ended.
	Print func(context.Context, sandbox.Output)
	// Fetch makes the code's HTTP requests, and Call calls the run's bindings. The code sees their errors.
	Fetch func(*http.Request) (*http.Response, error)
	Call  func(context.Context, sandbox.Call) (json.RawMessage, error)
	// Imports, if set, are the only packages and built-in modules that the code may import.
	Imports *[]string
	// Changed, if set, is called with each path that the code changes. The calls come one at a time.
	Changed func(path string)

	library string
	started func() // if set, is called when the run first waits
}

// RunOnce runs a job in a new isolate, and then discards the isolate.
func (p *Pool) RunOnce(ctx context.Context, t Tenant, job Job) (sandbox.Result, error) {
	var mayStart bool
	job.started, mayStart = p.starts.Take(ctx, Tenant{Namespace: t.Namespace, Python: t.Python})
	defer job.started()
	if !mayStart {
		return sandbox.Result{}, sandbox.NeverStarted(ctx, "run")
	}
	if t.Python {
		return p.runPythonOnce(ctx, t, job)
	}
	defer time.AfterFunc(startsWithin, job.started).Stop()
	heap := int64(cmp.Or(job.Run.MemoryMB, sandbox.DefaultMemoryMB)) << 20
	w, err := p.place(ctx, t.group(true), heap)
	if err != nil {
		return sandbox.Result{}, err
	}
	result, outcome, err := p.run(ctx, w, 0, job)
	p.account(w, -1, -heap, outcome.GaveUp)
	result.Usage.MemoryBytes = outcome.Heap + outcome.OffHeap
	return result, err
}

// An Isolate keeps one sandbox's variables between runs. Only Lost, Memory and
// Crowded may be called during another call.
type Isolate struct {
	pool   *Pool
	worker *process
	number uint64
	heap   int64
	held   atomic.Int64
	closed atomic.Bool
}

// Isolate reserves a new isolate. For Python this may wait for an interpreter, until ctx ends.
func (p *Pool) Isolate(ctx context.Context, t Tenant) (*Isolate, error) {
	return p.isolate(ctx, t.group(false))
}

func (p *Pool) isolate(ctx context.Context, g group) (*Isolate, error) {
	w, err := p.place(ctx, g, 0)
	if err != nil {
		return nil, err
	}
	i := &Isolate{pool: p, worker: w, number: p.numbered.Add(1)}
	if g.python {
		err = i.reserve(ctx)
	}
	return i, err
}

// Run runs a job. A failure of the code is in the Result, not the error.
func (i *Isolate) Run(ctx context.Context, job Job) (sandbox.Result, error) {
	result, outcome, err := i.pool.run(ctx, i.worker, i.number, job)
	if err != nil {
		return result, err
	}
	if outcome.Lost {
		outcome.Heap = 0
		outcome.OffHeap = 0
	}
	i.pool.account(i.worker, 0, outcome.Heap-i.heap, outcome.GaveUp)
	i.held.Store(outcome.Heap + outcome.OffHeap)
	i.heap = outcome.Heap
	if outcome.Lost {
		i.Close()
	}
	return result, nil
}

// Lost reports whether the variables are gone. Such an Isolate can only be closed.
func (i *Isolate) Lost() bool { return i.closed.Load() || i.worker.dead() }

// Memory is about how many bytes the isolate held after its last run.
func (i *Isolate) Memory() int64 { return i.held.Load() }

// Crowded reports whether the heaps in the isolate's worker are near their shared limit. Closing the isolate would then
// help the others.
func (i *Isolate) Crowded() bool {
	i.pool.mu.Lock()
	defer i.pool.mu.Unlock()
	return i.worker.heap > heapPerWorker
}

// Crowded reports whether any Isolate is crowded.
func (p *Pool) Crowded() bool {
	workers := p.assigned()
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.ContainsFunc(workers, func(w *process) bool { return w.heap > heapPerWorker })
}

// Close frees the isolate.
func (i *Isolate) Close() {
	if !i.closed.Swap(true) {
		dispose(i.worker, i.number)
		i.pool.account(i.worker, -1, -i.heap, false)
	}
}

func dispose(w *process, number uint64) { w.conn.Start(wire.Dispose, wire.With(number, nil), nil) }

func (p *Pool) run(ctx context.Context, w *process, number uint64, job Job) (sandbox.Result, wire.Outcome, error) {
	job.Run.TimeoutMs = cmp.Or(job.Run.TimeoutMs, sandbox.DefaultTimeoutMs)
	job.Run.MemoryMB = cmp.Or(job.Run.MemoryMB, sandbox.DefaultMemoryMB)
	s := &runScope{pool: p, job: job}
	w.runs.Add(1)
	defer w.runs.Add(-1)
	started := time.Now()
	request := wire.Job{
		Isolate:      number,
		Run:          job.Run,
		FilesVersion: job.FilesVersion,
		Imports:      job.Imports,
		Library:      job.library,
		Stream:       job.Print != nil,
	}
	call := w.conn.Start(wire.Run, wire.With(request, nil), s)

	outcome := wire.Outcome{Lost: true}
	var result []byte
	switch {
	case !await(ctx, call, time.Duration(job.Run.TimeoutMs)*time.Millisecond):
		outcome.Error = sandbox.NewRunError(
			sandbox.RunTimeout,
			"the code ran for longer than its limit of %d ms, on a node too busy to stop it",
			job.Run.TimeoutMs,
		)
		go func() {
			select {
			case <-call.Done:
				dispose(w, number)
			case <-time.After(brokenAfter):
				w.conn.Close()
			}
		}()
	case errors.Is(call.Err, sandbox.TooLarge):
		return sandbox.Result{}, wire.Outcome{}, call.Err
	default:
		var ok bool
		outcome, result, ok = s.decode(call)
		if !ok {
			w.kill()
			outcome = wire.Outcome{Lost: true, Error: w.whyEnded()}
		}
	}
	if ctx.Err() != nil && outcome.Error != nil &&
		(outcome.Error.Code == sandbox.RunCancelled || outcome.Error.Code == sandbox.RunTimeout) {
		outcome.Error = sandbox.NewRunError(sandbox.RunCancelled, "the run was cancelled: %v", context.Cause(ctx))
	}
	if outcome.Usage.WallMs == 0 {
		outcome.Usage.WallMs = float64(time.Since(started).Microseconds()) / 1000
	}
	stdout, stderr := s.end()
	if len(result) == 0 {
		result = []byte("null")
	}
	return sandbox.Result{
		Result: result, Stdout: stdout, Stderr: stderr, Outputs: []sandbox.RichOutput{},
		Truncated: outcome.Truncated, Error: outcome.Error, Tier: "isolate", Usage: outcome.Usage,
		Text: outcome.Text, ExecutionCount: outcome.ExecutionCount,
	}, outcome, nil
}

// whyEnded returns the error for a run whose worker has ended.
func (p *process) whyEnded() *sandbox.RunError {
	if p.stoppedForMemory.Load() {
		return sandbox.NewRunError(
			sandbox.RunMemory,
			"the node ran out of memory, and this namespace's runs held the most; "+
				"files are intact, and variables are gone. Run less at once",
		)
	}
	return sandbox.NewRunError(
		sandbox.RunCrashed,
		"the worker process ended during the run; files are intact, and variables are gone",
	)
}

// await waits for the answer to a run, and passes a cancellation on. It reports whether the worker answered in time.
func await(ctx context.Context, call *wire.Pending, limit time.Duration) bool {
	late := time.NewTimer(limit + answerGrace)
	defer late.Stop()
	for cancelled := ctx.Done(); ; {
		select {
		case <-call.Done:
			return true
		case <-late.C:
			return false
		case <-cancelled:
			cancelled = nil
			go call.Cancel()
			late.Reset(answerGrace)
		}
	}
}

// decode parses and bounds a worker's answer to a run. It returns false if the worker has died or has broken the
// protocol.
func (s *runScope) decode(call *wire.Pending) (outcome wire.Outcome, result []byte, ok bool) {
	if call.Err != nil || json.Unmarshal(call.Answer.Header, &outcome) != nil {
		return outcome, nil, false
	}
	result, ok = s.print(cancelledContext(), outcome.Printed, call.Answer.Body)
	if !ok {
		return outcome, nil, false
	}
	if !sandbox.Sendable(result, outcome.Error) {
		outcome.Error = sandbox.NewRunError(sandbox.RunException, "the result cannot be sent as JSON")
		result = nil
	}
	outcome.Heap = min(max(outcome.Heap, 0), 4<<30)
	outcome.OffHeap = min(max(outcome.OffHeap, 0), 4<<30)
	return outcome, result, true
}

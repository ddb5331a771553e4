package worker

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates/internal/engine"
	"github.com/sandbar-edge/sandbar/isolates/internal/pyodide"
	"github.com/sandbar-edge/sandbar/isolates/internal/runtime"
	"github.com/sandbar-edge/sandbar/isolates/internal/wire"
)

const (
	// startBytes is the memory limit during a start, which makes several copies of the interpreter's memory.
	startBytes = 512 << 20
	// unwindTime is the processor time that Python gets to handle a KeyboardInterrupt. After that it is stopped by
	// force, which loses its variables.
	unwindTime = 250 * time.Millisecond
)

// assets are Pyodide's files, in a worker that has been given them.
var assets atomic.Pointer[map[string][]byte]

func library(name string) ([]byte, error) {
	if files := assets.Load(); files != nil && strings.HasSuffix(name, ".mjs") && (*files)[name] != nil {
		return (*files)[name], nil
	}
	return runtime.Library(name)
}

// loadPython starts Pyodide once, for a snapshot of its memory. Each worker makes its own, so no
// two namespaces share the seed of Python's hashes.
func (w *worker) loadPython(archive []byte) error {
	files, err := pyodide.Unpack(archive)
	if err != nil {
		return err
	}
	assets.Store(&files)
	first, err := startPython("true")
	if err != nil {
		return err
	}
	defer w.dispose(first) // V8 keeps the code that it has compiled only while an isolate uses it
	return w.pythons.fill(1)
}

func newPython() (*engine.Isolate, error) { return startPython("false") }

func startPython(prepare string) (*engine.Isolate, error) {
	isolate, err := engine.New("boot")
	if err != nil {
		return nil, err
	}
	isolate.Arm(startupHost{}, startBytes)
	defer isolate.Disarm()
	state, err := isolate.Turn(
		"start",
		wire.With(start{Library: "python/start", Cell: struct{}{}, Input: json.RawMessage(prepare)}, nil).Header,
	)
	if err != nil || string(state) != "done {}\nnull" {
		isolate.Dispose()
		return nil, sandbox.Overloaded.Errorf("start Pyodide: %.2000s (%v)", state, err)
	}
	isolate.SetBaseline()
	return isolate, nil
}

// A startupHost is the engine.Host of an isolate that is starting Pyodide, and has run no tenant's code.
type startupHost struct{}

func (startupHost) Parked() { os.Exit(1) }

func (startupHost) Call(op string, args, body []byte) (engine.Reply, error) {
	switch files := *assets.Load(); op {
	case "asset":
		return decoded(args, func(name string) (engine.Reply, error) {
			return engine.Reply{Data: files[name], Binary: true}, nil
		})
	case "snapshot": // no other isolate reads the assets yet
		files["snapshot"] = bytes.Clone(body)
		return engine.Reply{}, nil
	case "stdout", "stderr":
		_, err := os.Stderr.Write(body)
		return engine.Reply{}, err
	case "sleep": // called once, while the start exercises an interrupt
		return engine.Reply{}, errors.New("{}")
	case "interrupted":
		return text("true")
	case "answer":
		return engine.Reply{Binary: true}, nil
	}
	return compute(op, args, body)
}

// reserve keeps an interpreter under a number, and then starts the next.
func (w *worker) reserve(call *wire.Call) {
	var number uint64
	var isolate *engine.Isolate
	err := json.Unmarshal(call.Header, &number)
	if err == nil {
		isolate, err = w.pythons.get()
	}
	if err == nil {
		w.keep(number, isolate)
	}
	call.Reply(wire.Message{}, err)
	w.pythons.fill(1) // a failure shows when an interpreter is next needed
}

func (r *run) beginPython() ([]byte, error) {
	// An interrupted cell still closes its files.
	fileCtx, end := context.WithCancel(context.Background())
	r.fileCtx = fileCtx
	context.AfterFunc(r.ctx, func() { time.AfterFunc(2*unwindTime, end) })
	cell := wire.With(struct {
		sandbox.Run
		MaxResult int `json:"maxResult"`
	}{r.job.Run, sandbox.MaxResultBytes}, nil)
	return r.turn(
		r.isolate,
		"start",
		wire.With(start{Library: "python/cell", Cell: map[string]string{"code": string(cell.Header)}}, nil).Header,
	)
}

// wait serves the blocking calls that Python makes instead of using tasks and timers.
func (r *run) wait(op string, args, body []byte) (engine.Reply, error) {
	r.tasks.body = nil
	switch op {
	case "interrupted":
		if r.ctx.Err() != nil {
			r.interrupted = true
			return text("true")
		}
	case "sleep":
		return decoded(args, func(ms float64) (engine.Reply, error) {
			sandbox.Pause(r.ctx, time.Duration(ms*float64(time.Millisecond)))
			return engine.Reply{}, context.Cause(r.ctx)
		})
	case "out":
		if len(body) > sandbox.MaxCallBytes || len(args) > 1<<20 {
			return engine.Reply{}, sandbox.TooLarge.Errorf(
				"a request's body or a call's arguments take up to %d MiB, and a request's URL and headers 1 MiB",
				sandbox.MaxCallBytes>>20,
			)
		}
		if err := context.Cause(r.ctx); err != nil {
			return engine.Reply{}, err
		}
		answer, err := r.call.Back(r.ctx, wire.Out, wire.Message{Header: args, Body: body})
		r.tasks.body = answer.Body
		return engine.Reply{Data: answer.Header}, err
	}
	return engine.Reply{}, nil
}

// Package worker is the jailed process in which tenants' code runs.
//
// Main enters the jail and serves the node's calls over package wire. Each run takes an isolate and turns its event
// loop until the cell is done (run.go). The code's requests for files, output and the network arrive in run.Call
// (host.go), which forwards them to the node. A watchdog enforces the run's limits while its thread is inside V8
// (watchdog.go).
package worker

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/isolates/internal/engine"
	"github.com/sandbar-edge/sandbar/isolates/internal/jail"
	"github.com/sandbar-edge/sandbar/isolates/internal/typescript"
	"github.com/sandbar-edge/sandbar/isolates/internal/wire"
)

// Main serves the channel on standard input until it closes, and exits. It must
// be called on the main thread, which it keeps to itself.
func Main(level jail.Level) {
	go func() {
		if err := serve(level); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		os.Exit(0)
	}()
	select {}
}

type worker struct {
	fresh   *idleIsolates // never-used isolates
	helpers *idleIsolates // isolates that rewrite cells
	pythons *idleIsolates // never-used interpreters
	trim    *time.Timer

	mu   sync.Mutex
	kept map[uint64]*engine.Isolate // the kept isolates that have no run in progress
}

func serve(level jail.Level) error {
	socket, err := net.FileConn(os.Stdin)
	if err != nil {
		return err
	}
	engine.Start(library) // V8 asks the kernel's version, once
	if err := level.Enter(); err != nil {
		return err
	}
	w := &worker{
		fresh:   newIdleIsolates(booting("boot"), 4),
		helpers: newIdleIsolates(booting("rewrite"), 2),
		pythons: newIdleIsolates(newPython, 1),
		kept:    map[uint64]*engine.Isolate{},
	}
	w.trim = time.AfterFunc(time.Hour, engine.Trim)
	wire.NewConn(socket).Serve(w.handle) // returns when the node closes the socket or dies
	return nil
}

func (w *worker) handle(ctx context.Context, call *wire.Call) {
	switch call.Method {
	case wire.Ready:
		call.Reply(wire.Message{}, cmp.Or(adoptBytecode(call.Message), w.fresh.fill(1)))
	case wire.Compile:
		call.Reply(w.compile())
	case wire.Probe:
		call.Reply(wire.With(jail.Escapes(), nil), nil)
	case wire.Run:
		w.run(ctx, call)
	case wire.TypeScript:
		var source wire.Source
		err := json.Unmarshal(call.Header, &source)
		call.Reply(wire.With(typescript.Strip(source.Path, string(call.Body)), nil), err)
	case wire.Pyodide:
		call.Reply(wire.Message{}, w.loadPython(call.Body))
	case wire.Reserve:
		w.reserve(call)
	case wire.Dispose:
		var number uint64
		err := json.Unmarshal(call.Header, &number)
		if isolate := w.take(number); isolate != nil {
			w.dispose(isolate)
		}
		call.Reply(wire.Message{}, err)
	default:
		call.Reply(wire.Message{}, fmt.Errorf("no method %d", call.Method))
	}
}

func (w *worker) take(number uint64) *engine.Isolate {
	w.mu.Lock()
	defer w.mu.Unlock()
	isolate := w.kept[number]
	delete(w.kept, number)
	return isolate
}

func (w *worker) keep(number uint64, isolate *engine.Isolate) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.kept[number] = isolate
}

func (w *worker) keeping() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.kept)
}

func (w *worker) dispose(isolate *engine.Isolate) {
	isolate.Dispose()
	w.trim.Reset(200 * time.Millisecond)
}

package isolates

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates/internal/pyodide"
	"github.com/sandbar-edge/sandbar/isolates/internal/wire"
)

const (
	// An interpreter reserves 2 GiB of its worker's address space, and holds 40 MB.
	pythonsPerWorker = 32
	// Starting Pyodide takes a core for seconds, and a busy node many times that.
	pythonTimeout = 3 * time.Minute
	// pythonWarmFor is how long a spare worker with Pyodide waits, and an empty one that has it.
	pythonWarmFor = 10 * time.Minute
)

// InstallPyodide puts Pyodide in the directory that Config.Pyodide names. It takes the file that
// "npm pack" makes of the pinned release, or without one runs npm.
func InstallPyodide(ctx context.Context, dir, file string) error {
	return pyodide.Install(ctx, dir, file)
}

// A warmPython is the spare worker that has Pyodide. A node has none until Python is asked for.
type warmPython struct {
	offered chan *process
	keeper  sync.Mutex // held while one is started or offered
}

// unusedPython returns a worker that has Pyodide, and has run nothing.
func (p *Pool) unusedPython() (w *process, err error) {
	for w == nil || w.dead() {
		if p.python.keeper.TryLock() { // there is no spare to wait for
			w, err = p.startPython()
			p.python.keeper.Unlock()
		} else {
			select {
			case w = <-p.python.offered:
			case <-time.After(50 * time.Millisecond):
			}
		}
		if err != nil {
			return nil, err
		}
	}
	p.tasks.Go(p.offerPython)
	return w, nil
}

func (p *Pool) offerPython() {
	p.python.keeper.Lock()
	defer p.python.keeper.Unlock()
	w, err := p.startPython()
	if err != nil {
		return // which shows when one is next needed
	}
	select {
	case p.python.offered <- w:
		return
	case <-time.After(pythonWarmFor):
	case <-p.closing.Done():
	}
	w.kill()
}

func (p *Pool) startPython() (*process, error) {
	archive, err := pyodide.Read(p.pyodide)
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			p.log.Error("cannot read Pyodide", "error", err)
		}
		return nil, sandbox.TierRequired.Errorf(`Python in tier "isolate" needs Pyodide, which this node lacks; run "sandbar setup pyodide" there, or set the tier to "auto" for a microVM`)
	}
	w, err := p.unused()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(p.closing, pythonTimeout)
	defer cancel()
	if _, err := w.conn.Start(wire.Pyodide, wire.Message{Body: archive}, nil).Wait(ctx); err != nil {
		w.kill()
		return nil, p.noPython(w, err)
	}
	return w, nil
}

func (p *Pool) noPython(w *process, err error) error {
	if p.closing.Err() == nil {
		p.log.Error("cannot start Python", "error", fmt.Errorf("%w: %s", err, &w.stderr))
	}
	return sandbox.Overloaded.Errorf("the node cannot start Python now; try again")
}

// reserve has the isolate's worker ready an interpreter, so that no run's time goes on that.
func (i *Isolate) reserve() error {
	ctx, cancel := context.WithTimeout(i.pool.closing, pythonTimeout)
	defer cancel()
	if _, err := i.worker.conn.Start(wire.Reserve, wire.With(i.number, nil), nil).Wait(ctx); err != nil {
		i.worker.conn.Close()
		i.Close()
		return i.pool.noPython(i.worker, err)
	}
	return nil
}

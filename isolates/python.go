package isolates

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates/internal/pyodide"
	"github.com/sandbar-edge/sandbar/isolates/internal/wire"
)

const (
	// An interpreter reserves 2 GiB of its worker's address space.
	pythonsPerWorker = 32
	// Starting Pyodide takes a core for seconds, and a busy node many times that.
	pythonTimeout = 3 * time.Minute
	// pythonWarmFor is how long an unused worker that has loaded Pyodide is kept.
	pythonWarmFor = 10 * time.Minute
)

// InstallPyodide installs Pyodide in dir, which Config.Pyodide should name. The file is what "npm pack" makes of the
// pinned release. If it is empty, InstallPyodide runs npm.
func InstallPyodide(ctx context.Context, dir, file string) error {
	return pyodide.Install(ctx, dir, file)
}

// sparePython hands out workers that have loaded Pyodide and have run nothing.
type sparePython struct {
	wanted  chan struct{} // keepPython receives only while it has no worker to offer
	offered chan *process
	failed  chan error
	// Workers start one at a time, because each start takes a core. Each namespace has only one waiter at a time, so it
	// cannot keep another namespace waiting for long.
	turns sandbox.Turns[string]
}

func (p *Pool) takeSparePython(ctx context.Context, namespace string) (*process, error) {
	done, _ := p.python.turns.Take(ctx, namespace)
	defer done()
	for ctx.Err() == nil {
		select {
		case p.python.wanted <- struct{}{}:
		case w := <-p.python.offered:
			if !w.dead() {
				return w, nil
			}
		case err := <-p.python.failed:
			return nil, err
		case <-p.closing.Done():
			return nil, sandbox.ErrShuttingDown
		case <-ctx.Done():
		}
	}
	return nil, sandbox.NeverStarted(ctx, "run")
}

// keepPython keeps one spare worker ready from the time that Python is first wanted, until a spare goes unused for
// pythonWarmFor.
func (p *Pool) keepPython() {
	for {
		select {
		case <-p.python.wanted:
		case <-p.closing.Done():
			return
		}
		for p.offerPython() {
		}
	}
}

func (p *Pool) offerPython() (taken bool) {
	w, err := p.startPython()
	if err != nil {
		select {
		case p.python.failed <- err:
		default: // nobody is waiting, and the next caller causes another try
		}
		return false
	}
	select {
	case p.python.offered <- w:
		return true
	case <-time.After(pythonWarmFor):
	case <-p.closing.Done():
	}
	w.kill()
	return false
}

func (p *Pool) startPython() (*process, error) {
	archive, err := pyodide.Read(p.pyodide)
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			p.log.Error("cannot read Pyodide", "error", err)
		}
		return nil, sandbox.TierRequired.Errorf(
			`Python in tier "isolate" needs Pyodide, which this node lacks; ` +
				`run "sandbar setup pyodide" there, or set the tier to "auto" for a microVM`,
		)
	}
	w, err := p.takeSpare()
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

// reserve makes the isolate's worker start an interpreter, so that the start does not count toward a run's time limit.
// It waits even if the caller has left. Otherwise a flood of cancelled requests could start interpreters beyond every
// limit on requests.
func (i *Isolate) reserve(caller context.Context) error {
	ctx, cancel := context.WithTimeout(i.pool.closing, pythonTimeout)
	defer cancel()
	if _, err := i.worker.conn.Start(wire.Reserve, wire.With(i.number, nil), nil).Wait(ctx); err != nil {
		i.worker.conn.Close()
		i.Close()
		return i.pool.noPython(i.worker, err)
	}
	if caller.Err() != nil {
		i.Close()
		return sandbox.NeverStarted(caller, "run")
	}
	return nil
}

// runPythonOnce is RunOnce for Python. It uses a numbered isolate, because the interpreter must be reserved first.
func (p *Pool) runPythonOnce(ctx context.Context, t Tenant, job Job) (sandbox.Result, error) {
	i, err := p.isolate(ctx, t.group(true))
	if err != nil {
		return sandbox.Result{}, err
	}
	defer i.Close()
	job.started()
	result, err := i.Run(ctx, job)
	result.Usage.MemoryBytes = i.Memory()
	return result, err
}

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
	// pythonWarmFor is how long a spare worker with Pyodide waits, and an empty one that has it.
	pythonWarmFor = 10 * time.Minute
)

// InstallPyodide puts Pyodide in the directory that Config.Pyodide names. It takes the file that
// "npm pack" makes of the pinned release, or without one runs npm.
func InstallPyodide(ctx context.Context, dir, file string) error {
	return pyodide.Install(ctx, dir, file)
}

// A warmPython passes on workers that have Pyodide, and have run nothing.
type warmPython struct {
	wanted  chan struct{} // is read only while none is started or offered
	offered chan *process
	failed  chan error
	// One start at a time takes a core. A namespace has one waiter for it, and so cannot keep another waiting long.
	turns sandbox.Turns[string]
}

func (p *Pool) unusedPython(ctx context.Context, namespace string) (*process, error) {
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

// keepPython has one spare from when Python is wanted, until that has waited in vain.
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
		default: // whoever comes next has it tried again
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

// reserve has the isolate's worker ready an interpreter, so that no run's time goes on that. A caller
// who leaves waits for it too, or a flood of them would start interpreters beyond every limit on requests.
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

// runPythonOnce needs an isolate with a number, since its interpreter is reserved first.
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

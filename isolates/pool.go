// Package isolates runs JavaScript, TypeScript and Python in V8 isolates, inside jailed worker processes. The calling
// process never runs or parses that code.
//
// A Pool starts the workers, and gives each one to a single namespace (pool.go, process.go). Pool.Isolate reserves an
// isolate that keeps a sandbox's variables between runs, and Pool.RunOnce uses a new isolate for one run (isolate.go).
// The run travels over package wire to package worker, which drives V8 through package engine.
//
// A worker has no files and no network. While a run lasts, the worker calls back to the node for those, and a runScope
// serves each call with only what the run's Job allows (runscope.go, outbound.go).
package isolates

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbar-edge/sandbar/internal/cgroup"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates/internal/jail"
	"github.com/sandbar-edge/sandbar/isolates/internal/wire"
)

const (
	// V8 exhausts its address space near 4,000 isolates, and a crash loses every
	// isolate in the process, so stay far below that.
	isolatesPerWorker = 256
	// All the heaps of a worker share 4 GiB of address space.
	heapPerWorker = 3 << 30
	// A thread that cannot be stopped is abandoned. Each may hold 500 MB until its worker ends.
	maxAbandonedThreads = 4
	// spareWorkers wait unassigned, so that a namespace's first run starts no process.
	spareWorkers = 4
	// reapAfter is how long an empty worker waits for its namespace to come back.
	reapAfter = 30 * time.Second
)

// ErrNoJail is why Start fails on a host that cannot confine a worker.
var ErrNoJail = errors.New("this host cannot jail a worker")

// Config sets up a Pool.
type Config struct {
	// AllowNoJail runs workers unconfined if no jail works.
	AllowNoJail bool
	// Cgroup, if set, names the cgroup in which namespaces get equal shares of busy processors.
	Cgroup string
	// Pyodide is the directory in which InstallPyodide has installed Pyodide, if it has.
	Pyodide string
	Log     *slog.Logger
}

// A group identifies isolates that may share a worker.
type group struct {
	namespace string
	// Isolates for a single run have workers of their own, so that a run which crashes its worker costs no sandbox its
	// variables.
	throwaway bool
	// alone is the ID of a sandbox that shares no worker.
	alone  string
	python bool
}

// A Pool owns all the workers of a node.
type Pool struct {
	log   *slog.Logger
	level jail.Level
	// bytecode comes from the first worker, before it has seen any tenant's code.
	bytecode wire.Message
	spare    chan *process
	pyodide  string
	python   sparePython
	closing  context.Context
	close    context.CancelFunc
	tasks    sync.WaitGroup
	starts   sandbox.Turns[Tenant]
	numbered atomic.Uint64

	mu       sync.Mutex
	groups   map[group][]*process
	starting map[group]chan struct{} // closed when the group's new worker is ready
}

// Start returns a pool that uses the strictest jail which works on this host. It tests each jail by having a worker
// attempt what the jail forbids.
func Start(cfg Config) (*Pool, error) {
	var refusals []string
	fair := &cpuShares{name: cfg.Cgroup}
	if cfg.Cgroup != "" {
		fair.parent, fair.parentErr = cgroup.Own() // before any worker
	}
	for _, level := range jail.Levels {
		if level == jail.None && !cfg.AllowNoJail {
			return nil, fmt.Errorf("%w (%s)", ErrNoJail, strings.Join(refusals, "; "))
		}
		first, err := tryJail(level)
		if err == nil {
			return newPool(cfg, level, first, fair)
		}
		cfg.Log.Warn("a jail does not work here", "jail", level, "error", err)
		refusals = append(refusals, fmt.Sprintf("%s: %v", level, err))
	}
	return nil, fmt.Errorf("no worker starts (%s)", strings.Join(refusals, "; "))
}

func tryJail(level jail.Level) (*process, error) {
	p, err := startProcess(level, wire.Message{})
	if err != nil || level == jail.None {
		return p, err
	}
	could, err := p.escapes()
	if err == nil && len(could) > 0 {
		err = fmt.Errorf("a worker could %s", strings.Join(could, ", "))
	}
	if err != nil {
		p.kill()
	}
	return p, err
}

func (p *process) escapes() (could []string, err error) {
	answer, err := p.call(wire.Probe, wire.Message{})
	if err != nil {
		return nil, err
	}
	return could, json.Unmarshal(answer.Header, &could)
}

func newPool(cfg Config, level jail.Level, first *process, fair *cpuShares) (*Pool, error) {
	bytecode, err := first.call(wire.Compile, wire.Message{})
	if err != nil {
		first.kill()
		return nil, fmt.Errorf("compile the runtime: %w", err)
	}
	p := &Pool{
		log:      cfg.Log,
		level:    level,
		bytecode: bytecode,
		spare:    make(chan *process, spareWorkers-1),
		groups:   map[group][]*process{},
		starting: map[group]chan struct{}{},
		starts:   sandbox.Turns[Tenant]{AtOnce: startsPerCore * runtime.GOMAXPROCS(0)},
		pyodide:  cfg.Pyodide,
		python:   sparePython{wanted: make(chan struct{}), offered: make(chan *process), failed: make(chan error)},
	}
	p.closing, p.close = context.WithCancel(context.Background())
	p.spare <- first
	p.tasks.Go(p.keepSpares)
	p.tasks.Go(p.keepPython)
	p.tasks.Go(func() { sandbox.Every(p.closing, reapAfter/3, func() { p.Reap(reapAfter) }) })
	if fair.name != "" {
		p.tasks.Go(func() { p.keepShares(fair) })
	}
	return p, nil
}

// Jail names how workers are confined: namespaces, landlock, seccomp or none.
func (p *Pool) Jail() string { return string(p.level) }

// Close kills every worker. No run may be in progress.
func (p *Pool) Close() {
	p.close()
	for _, w := range p.assigned() {
		w.conn.Close()
	}
	p.tasks.Wait()
	for len(p.spare) > 0 {
		(<-p.spare).kill()
	}
}

func (p *Pool) keepSpares() {
	for {
		spare := p.spare
		retry := (<-chan time.Time)(nil)
		w, err := startProcess(p.level, p.bytecode)
		if err != nil {
			p.log.Error("cannot start a spare worker", "error", err)
			spare = nil
			retry = time.After(time.Second)
		}
		select {
		case spare <- w:
		case <-retry:
		case <-p.closing.Done():
			if w != nil {
				w.kill()
			}
			return
		}
	}
}

// takeSpare returns a worker that has run nothing. It starts one if no spare is ready.
func (p *Pool) takeSpare() (*process, error) {
	for {
		select {
		case w := <-p.spare:
			if !w.dead() {
				return w, nil
			}
		default:
			w, err := startProcess(p.level, p.bytecode)
			if err != nil {
				p.log.Error("cannot start a worker", "error", err)
				return nil, sandbox.Overloaded.Errorf("the node cannot start a worker now; try again")
			}
			return w, nil
		}
	}
}

// place returns a worker with room for one more isolate, and counts that isolate with the given heap size.
func (p *Pool) place(ctx context.Context, g group, heap int64) (*process, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	limit := int64(heapPerWorker)
	most := isolatesPerWorker
	if g.python {
		most = pythonsPerWorker
	}
	if !g.throwaway {
		limit /= 3 // leave room for kept isolates to grow
	}
	for {
		for _, w := range p.groups[g] {
			if w.abandonedThreads == 0 && w.isolates < most && w.heap+heap <= limit && !w.dead() {
				w.isolates++
				w.heap += heap
				return w, nil
			}
		}
		if err := p.grow(ctx, g); err != nil {
			return nil, err
		}
	}
}

// grow adds a worker to a group, or waits for another caller that is doing so. The caller holds p.mu, which grow
// unlocks meanwhile.
func (p *Pool) grow(ctx context.Context, g group) error {
	if started := p.starting[g]; started != nil {
		p.mu.Unlock()
		defer p.mu.Lock()
		select {
		case <-started:
			return nil
		case <-ctx.Done():
			return sandbox.NeverStarted(ctx, "run")
		}
	}
	started := make(chan struct{})
	p.starting[g] = started
	takeSpare := p.takeSpare
	if g.python {
		takeSpare = func() (*process, error) { return p.takeSparePython(ctx, g.namespace) }
	}
	p.mu.Unlock()
	w, err := takeSpare()
	p.mu.Lock()
	delete(p.starting, g)
	close(started)
	if err != nil {
		return err
	}
	w.group = g
	p.groups[g] = append(p.groups[g], w)
	p.tasks.Go(func() {
		<-w.gone
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.remove(w) && w.isolates > 0 {
			p.log.Warn("a worker ended", "namespace", g.namespace, "isolates", w.isolates, "stderr", w.stderr.String())
		}
	})
	return nil
}

// remove takes a worker out of its group, and reports whether it was still there. The caller holds p.mu.
func (p *Pool) remove(w *process) bool {
	i := slices.Index(p.groups[w.group], w)
	if i < 0 {
		return false
	}
	p.groups[w.group] = slices.Delete(p.groups[w.group], i, i+1)
	if len(p.groups[w.group]) == 0 {
		delete(p.groups, w.group)
	}
	return true
}

// account records a change in what a worker holds. It ends a worker that has abandoned too many threads, and an empty
// worker that cannot be used again.
func (p *Pool) account(w *process, isolates int, heap int64, abandonedThread bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	w.isolates += isolates
	w.heap += heap
	w.idleSince = time.Now()
	if abandonedThread {
		w.abandonedThreads++
		p.log.Warn("a worker could not stop a script, and is drained",
			"namespace", w.group.namespace, "isolates", w.isolates)
	}
	if w.isolates == 0 && (w.abandonedThreads > 0 || w.group.alone != "" && !w.group.throwaway) ||
		w.abandonedThreads > maxAbandonedThreads {
		p.remove(w)
		w.conn.Close()
	}
}

// Reap ends the workers that have held no isolate for the given time. A worker with Pyodide is slow to start, so it is
// kept for longer.
func (p *Pool) Reap(idle time.Duration) {
	for _, w := range p.assigned() {
		p.mu.Lock()
		wait := idle
		if w.group.python {
			wait *= pythonWarmFor / reapAfter
		}
		if w.isolates == 0 && time.Since(w.idleSince) >= wait {
			p.remove(w)
			w.conn.Close()
		}
		p.mu.Unlock()
	}
}

func (p *Pool) assigned() (all []*process) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, workers := range p.groups {
		all = append(all, workers...)
	}
	return all
}

// A Worker describes a worker process that serves a namespace, at the moment when Workers was called.
type Worker struct {
	PID       int
	Namespace string
	// Running says that the worker had a run in progress.
	Running bool
	process *process
}

// Workers returns the workers that serve a namespace.
func (p *Pool) Workers() (all []Worker) {
	for _, w := range p.assigned() {
		all = append(all, Worker{w.cmd.Process.Pid, w.group.namespace, w.runs.Load() > 0, w})
	}
	return all
}

// Running reports whether any worker has a run in progress.
func (p *Pool) Running() bool {
	return slices.ContainsFunc(p.assigned(), func(w *process) bool { return w.runs.Load() > 0 })
}

// StopForMemory kills a worker with its runs and its variables, and returns once its memory is free.
func (p *Pool) StopForMemory(w Worker) {
	w.process.stoppedForMemory.Store(true)
	w.process.kill()
}

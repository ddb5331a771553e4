// Package isolates runs JavaScript, TypeScript and Python in V8 isolates, inside jailed
// worker subprocesses. The calling process never runs or parses that code.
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
	// Each thread given up may hold 500 MB, until its worker ends.
	maxGaveUp = 4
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
	// Cgroup, if set, names one in which namespaces get equal shares of busy processors.
	Cgroup string
	// Pyodide is the directory in which InstallPyodide may have put that.
	Pyodide string
	Log     *slog.Logger
}

// A group is the isolates that may share a worker.
type group struct {
	namespace string
	// throwaway isolates have workers of their own, so that what a one-shot run
	// does to its worker costs no sandbox its variables.
	throwaway bool
	// alone is the ID of a sandbox that shares with nobody.
	alone  string
	python bool
}

// A Pool is a node's workers.
type Pool struct {
	log   *slog.Logger
	level jail.Level
	// bytecode comes from the first worker, before it has seen any tenant's code.
	bytecode wire.Message
	spare    chan *process
	pyodide  string
	python   warmPython
	closing  context.Context
	close    context.CancelFunc
	tasks    sync.WaitGroup
	starts   sandbox.Turns[Tenant]
	numbered atomic.Uint64

	mu       sync.Mutex
	groups   map[group][]*process
	starting map[group]chan struct{} // closed when the group's new worker is there
}

// Start finds the best jail that holds on this host, by trying to leave each.
func Start(cfg Config) (*Pool, error) {
	var refusals []string
	fair := &shares{name: cfg.Cgroup}
	if cfg.Cgroup != "" {
		fair.parent, fair.unable = cgroup.Own() // before any worker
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

func newPool(cfg Config, level jail.Level, first *process, fair *shares) (*Pool, error) {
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
		python:   warmPython{wanted: make(chan struct{}), offered: make(chan *process), failed: make(chan error)},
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

// unused returns a worker that has run nothing.
func (p *Pool) unused() (*process, error) {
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

// place finds room for one more isolate, whose heap starts at the given size.
func (p *Pool) place(ctx context.Context, g group, heap int64) (*process, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	limit := int64(heapPerWorker)
	most := isolatesPerWorker
	if g.python {
		most = pythonsPerWorker
	}
	if !g.throwaway {
		limit /= 3 // kept isolates grow
	}
	for {
		for _, w := range p.groups[g] {
			if w.gaveUp == 0 && w.isolates < most && w.heap+heap <= limit && !w.dead() {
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

// grow adds a worker to a group, or waits for whoever is doing so. It needs
// p.mu, and lets go of it meanwhile.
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
	unused := p.unused
	if g.python {
		unused = func() (*process, error) { return p.unusedPython(ctx, g.namespace) }
	}
	p.mu.Unlock()
	w, err := unused()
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

// remove needs p.mu. It reports whether the worker was still in the pool.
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

// account notes a change in what a worker holds, and ends it if that is due.
func (p *Pool) account(w *process, isolates int, heap int64, gaveUp bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	w.isolates = w.isolates + isolates
	w.heap = w.heap + heap
	w.idleSince = time.Now()
	if gaveUp {
		w.gaveUp++
		p.log.Warn(
			"a worker could not stop a script, and is drained",
			"namespace",
			w.group.namespace,
			"isolates",
			w.isolates,
		)
	}
	if w.isolates == 0 && (w.gaveUp > 0 || w.group.alone != "" && !w.group.throwaway) || w.gaveUp > maxGaveUp {
		p.remove(w)
		w.conn.Close()
	}
}

// Reap ends the workers that have held no isolate for the given time, or with Pyodide longer.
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

// A Worker is one that serves a namespace, as it was at one moment.
type Worker struct {
	PID       int
	Namespace string
	// Running says that it had a run in progress.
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

// StopForMemory ends a worker with its runs and its variables, and returns once its memory is free.
func (p *Pool) StopForMemory(w Worker) {
	w.process.stoppedForMemory.Store(true)
	w.process.kill()
}

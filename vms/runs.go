package vms

import (
	"cmp"
	"context"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

// Runs evaluates source code in a machine, and manages the contexts that keep variables between runs.
//
// Each context has one interpreter process for each language. Its variables therefore last as long as the machine's
// other processes do.
type Runs struct{ machine *Machine }

// Run evaluates a cell, or compiles and runs a program. It boots a guest if there is none. The caller must send a
// context's runs one at a time, unless they are fresh. When Run returns, the run's writes are in the tree.
func (r *Runs) Run(
	ctx context.Context,
	language sandbox.Language,
	run sandbox.Run,
	print func(sandbox.Output) error,
) (sandbox.Result, error) {
	agent, err := r.machine.connect(ctx, bootIfNeeded)
	if err != nil {
		return sandbox.Result{}, err
	}
	defer r.machine.keepRunning()()
	result, err := r.runOn(ctx, agent, language, run, print)
	// If the run failed because the guest was stopped, whoever stopped the guest has already flushed its files.
	if err != nil || agent.ctx.Err() != nil && result.Error != nil {
		return result, err
	}
	return result, agent.flushAfter("the run ended")
}

func (r *Runs) runOn(
	ctx context.Context,
	agent *agentClient,
	language sandbox.Language,
	run sandbox.Run,
	print func(sandbox.Output) error,
) (sandbox.Result, error) {
	x := newExecutor(agent, &r.machine.opts)
	if !language.Cells {
		return runProgram(ctx, x, language, run, print)
	}
	in := language.Interpreter()
	it := &interpreter{executor: x, notices: &r.machine.notices, id: contextID(in.Name, run.Context)}
	if run.Fresh {
		it.id = "." + sandbox.NewID()
	}
	return it.evaluate(ctx, in, run, print)
}

func emptyResult() sandbox.Result {
	return sandbox.Result{Result: []byte("null"), Outputs: []sandbox.RichOutput{}, Tier: "vm"}
}

// contextID returns the ID of the interpreter process that holds a context's variables in one language.
func contextID(language, name string) string {
	return "." + language + "/" + cmp.Or(name, sandbox.MainContext)
}

// Contexts lists the contexts that have a running interpreter, oldest first.
func (r *Runs) Contexts(ctx context.Context) (all []sandbox.Context, _ error) {
	agent, err := r.machine.connect(ctx, resumeOnly)
	if err == errNoProcesses {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	processes, err := ask(agent, channel.ListForeground, channel.Nothing{})
	for _, p := range processes {
		language, name, isContext := strings.Cut(strings.TrimPrefix(p.ID, "."), "/")
		if isContext && p.ExitCode == nil {
			all = append(all, sandbox.Context{Name: name, Language: language, Cwd: p.Cwd})
		}
	}
	return all, err
}

// DropContext ends a context's interpreter for one language, or all its interpreters if language is empty.
// No run may be in progress in the context.
func (r *Runs) DropContext(ctx context.Context, name, language string) error {
	all, err := r.Contexts(ctx)
	for _, c := range all {
		if err == nil && c.Name == name && (language == "" || c.Language == language) {
			err = control(ctx, r.machine, channel.Forget, contextID(c.Language, name))
			r.machine.notices.onProcessesLost()
		}
	}
	return err
}

// A Throwaway stands in for the sandbox that a one-shot run does not have.
type Throwaway struct {
	Namespace string
	Spec      sandbox.Spec
	Template  *sandbox.StoredTemplate
	Gate      Gate
	// Tree is empty, and is never committed.
	Tree sandbox.Tree
}

// RunOnce runs code in a new guest, and then discards the guest.
func (p *Pool) RunOnce(
	ctx context.Context,
	in Throwaway,
	language sandbox.Language,
	run sandbox.Run,
	print func(sandbox.Output) error,
) (sandbox.Result, error) {
	m := p.NewMachine(Options{
		Owned:     ctx,
		Spec:      func() sandbox.Spec { return in.Spec },
		Namespace: in.Namespace,
		Template:  in.Template,
		Gate:      in.Gate,
		Confirm:   func(context.Context) error { return nil },
		Starting:  func() error { return nil },
		Changed:   func(sandbox.Change) {},
		Lost:      func() {},
	})
	m.store.tree = in.Tree
	m.starter.oneShot = true
	defer m.Close(errDiscarded)
	agent, err := m.connect(ctx, bootIfNeeded)
	if err != nil {
		return sandbox.Result{}, err
	}
	defer m.keepRunning()()
	// A preloaded interpreter belongs to the main context.
	run.Fresh = false
	run.Context = ""
	result, err := m.Runs.runOn(ctx, agent, language, run, print)
	result.Usage.CPUMs = max(result.Usage.CPUMs, float64(m.Meter.Spent().Milliseconds()))
	result.Usage.MemoryBytes = m.Meter.MemoryUsed()
	return result, err
}

package vms

import (
	"context"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// Run evaluates a cell or runs a program, and boots a guest for that if need be. An
// interpreter is a process, so its variables last as long as the machine's others. A context's
// runs must come one at a time, unless they are fresh. When it returns, the tree has what the run wrote.
func (m *Machine) Run(
	ctx context.Context,
	language sandbox.Language,
	run sandbox.Run,
	print func(sandbox.Output) error,
) (sandbox.Result, error) {
	l, err := m.ensure(ctx, true)
	if err != nil {
		return sandbox.Result{}, err
	}
	defer m.keepRunning()()
	result, err := m.run(ctx, l, language, run, print)
	if err != nil || l.ctx.Err() != nil && result.Error != nil { // whoever stopped the guest has taken its files
		return result, err
	}
	return result, m.collect(l, "the run ended")
}

// A Throwaway is what a run without a sandbox has in place of one.
type Throwaway struct {
	Namespace string
	Spec      sandbox.Spec
	Template  *sandbox.StoredTemplate
	Gate      Gate
	// Tree is empty, and is never committed.
	Tree sandbox.Tree
}

// RunOnce is Run in a guest that is then thrown away.
func (p *Pool) RunOnce(ctx context.Context, in Throwaway, language sandbox.Language, run sandbox.Run,
	print func(sandbox.Output) error) (sandbox.Result, error) {
	m := p.NewMachine(Options{
		Owned: ctx, Spec: func() sandbox.Spec { return in.Spec }, Template: in.Template, Gate: in.Gate,
		Confirm: func(context.Context) error { return nil }, Starting: func() error { return nil },
		Changed: func(sandbox.Change) {}, Lost: func() {}, Namespace: in.Namespace,
	})
	m.tree = in.Tree
	m.throwaway = true
	defer m.Close(errDiscarded)
	l, err := m.ensure(ctx, true)
	if err != nil {
		return sandbox.Result{}, err
	}
	defer m.keepRunning()()
	run.Fresh = false
	run.Context = "" // so as to find an interpreter that was preloaded
	result, err := m.run(ctx, l, language, run, print)
	result.Usage.CPUMs = max(result.Usage.CPUMs, float64(m.Spent().Milliseconds()))
	result.Usage.MemoryBytes = m.MemoryUsed()
	return result, err
}

func emptyResult() sandbox.Result {
	return sandbox.Result{Result: []byte("null"), Outputs: []sandbox.RichOutput{}, Tier: "vm"}
}

func (m *Machine) run(
	ctx context.Context,
	l *life,
	language sandbox.Language,
	run sandbox.Run,
	print func(sandbox.Output) error,
) (sandbox.Result, error) {
	if language.Cells {
		return m.evaluate(ctx, l, language.Interpreter(), run, print)
	}
	return m.runProgram(ctx, l, language, run, print)
}

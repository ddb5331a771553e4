package vms

import (
	"cmp"
	"context"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

// Run evaluates a cell or runs a program, and boots a guest for that if need be. An
// interpreter is a process, so its variables last as long as the machine's others. A context's
// runs must come one at a time, unless they are fresh. When it returns, the tree has what the run wrote.
func (m *Machine) Run(ctx context.Context, language sandbox.Language, run sandbox.Run, print func(sandbox.Output) error) (sandbox.Result, error) {
	l, err := m.ensure(ctx, true)
	if err != nil {
		return sandbox.Result{}, err
	}
	result, err := m.run(ctx, l, language, run, print)
	if err != nil || l.ctx.Err() != nil && result.Error != nil { // whoever stopped the guest has taken its files
		return result, err
	}
	return result, m.collect(l, "the run ended")
}

// RunOnce is Run in a guest with an empty workspace, which is then thrown away.
func (p *Pool) RunOnce(ctx context.Context, spec sandbox.Spec, template *sandbox.StoredTemplate, gate Gate, language sandbox.Language, run sandbox.Run, print func(sandbox.Output) error) (sandbox.Result, error) {
	m := p.NewMachine(Options{Owned: ctx, Lost: func() {}, Spec: func() sandbox.Spec { return spec }, Template: template, Gate: gate})
	defer m.abort(nil)
	g, err := m.startNew()
	if err == nil {
		defer g.discard()
		defer context.AfterFunc(ctx, g.discard)()
		err = cmp.Or(m.furnish(g, true), g.push(channel.Scope{}, emptyWorkspace(template.FileOwner())))
	}
	if err != nil {
		return sandbox.Result{}, m.cannotStart(err)
	}
	m.guest, run.Fresh, run.Context = g, false, "" // so as to find an interpreter that was preloaded
	m.trust(g)
	go m.letOut(g, g.session.Load())
	if !g.seed.Hot {
		m.startApplication(g)
	} else if err := tell(g, channel.Thaw, true); err != nil {
		return sandbox.Result{}, err
	}
	before := g.CPUUsed()
	result, err := m.run(ctx, &life{ctx: ctx}, language, run, print)
	result.Usage.CPUMs, result.Usage.MemoryBytes = max(result.Usage.CPUMs, float64((g.CPUUsed()-before).Milliseconds())), g.MemoryUsed()
	return result, err
}

func emptyResult() sandbox.Result {
	return sandbox.Result{Result: []byte("null"), Outputs: []sandbox.RichOutput{}, Tier: "vm"}
}

func (m *Machine) run(ctx context.Context, l *life, language sandbox.Language, run sandbox.Run, print func(sandbox.Output) error) (sandbox.Result, error) {
	if language.Cells {
		return m.evaluate(ctx, l, language.Interpreter(), run, print)
	}
	return m.runProgram(ctx, l, language, run, print)
}

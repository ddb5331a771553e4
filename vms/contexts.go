package vms

import (
	"cmp"
	"context"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

// contextID is that of the process which has a context's variables in one language.
func contextID(language, name string) string {
	return "." + language + "/" + cmp.Or(name, sandbox.MainContext)
}

// Contexts lists those that have an interpreter, oldest first.
func (m *Machine) Contexts(ctx context.Context) (all []sandbox.Context, _ error) {
	l, err := m.ensure(ctx, false)
	if err == errNoProcesses {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	processes, err := ask(m, l, channel.ListForeground, channel.Nothing{})
	for _, p := range processes {
		if language, name, is := strings.Cut(strings.TrimPrefix(p.ID, "."), "/"); is && p.ExitCode == nil {
			all = append(all, sandbox.Context{Name: name, Language: language, Cwd: p.Cwd})
		}
	}
	return all, err
}

// DropContext ends a context's interpreters, or only that of one language. None may have a run.
func (m *Machine) DropContext(ctx context.Context, name, language string) error {
	all, err := m.Contexts(ctx)
	for _, c := range all {
		if err == nil && c.Name == name && c.Language == cmp.Or(language, c.Language) {
			err = m.Forget(ctx, contextID(c.Language, name))
			m.opts.Lost()
		}
	}
	return err
}

// preload leaves an interpreter running in a guest that is to be a seed.
func (p *Pool) preload(ctx context.Context, g *guest, in sandbox.Interpreter) error {
	it := &interpreter{Machine: &Machine{pool: p, guest: g}, life: &life{ctx: g.ctx}, id: contextID(in.Name, "")}
	if err := it.attach(ctx, in, ""); err != nil {
		return err
	}
	return callNoResult(g, channel.MarkIdle, it.id)
}

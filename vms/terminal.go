package vms

import (
	"context"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

// StartTerminal starts a command in a terminal, and returns its ID for Take, Write and Signal.
func (m *Machine) StartTerminal(ctx context.Context, e sandbox.Exec, window sandbox.Window) (string, error) {
	l, err := m.ensure(ctx, true)
	if err != nil {
		return "", err
	}
	c := m.command(e)
	c.Env = sandbox.MergeMaps(map[string]string{"TERM": "xterm-256color", "COLORTERM": "truecolor"}, c.Env)
	c.Input = true
	c.Terminal = &window
	_, err = ask(m, l, channel.Start, c)
	return c.ID, err
}

// Resize gives a terminal another window.
func (m *Machine) Resize(ctx context.Context, id string, window sandbox.Window) error {
	return order(ctx, m, channel.Resize, channel.ResizeRequest{ID: id, Window: window})
}

// Forget kills a terminal's command if that is still running, and drops its log.
func (m *Machine) Forget(ctx context.Context, id string) error {
	return order(ctx, m, channel.Forget, id)
}

package templates

import (
	"context"
	"fmt"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/feature/commands"
	"github.com/sandbar-edge/sandbar/node/internal/feature/sandboxes"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// This file makes, uses and deletes a build's temporary sandboxes.

func (b *build) sandboxNameFor(step string) string {
	return fmt.Sprintf("template-%s-%s-%s", b.template.Name, step, b.template.ID)
}

func (b *build) at(name string) op.Target { return b.client.At(name).OnlyExisting() }

// createSandbox makes a sandbox that deletes itself after the build's deadline, even if this node has died by then.
func (b *build) createSandbox(ctx context.Context, name string, spec sandbox.Spec) error {
	spec.Jurisdiction = b.template.Jurisdiction
	spec.Labels = map[string]string{"sandbar.build": b.template.Name}
	spec.SleepMode = "disk"
	spec.MaxLifetime = sandbox.Never
	spec.DeleteAt = sandbox.At(b.template.Deadline.Add(cleanUpTimeout))
	b.temporary = append(b.temporary, name)
	return sandboxes.Create.Do(ctx, b.client.At(name), sandbox.Patch{Set: spec})
}

// execAsRoot runs a command, and adds its output to the build's log.
func (b *build) execAsRoot(ctx context.Context, name string, argv []string) (*sandbox.ExecResult, error) {
	command := sandbox.Exec{Argv: argv, User: "root", TimeoutMs: b.Timeout().Milliseconds()}
	finished, err := commands.Exec.Stream(ctx, b.at(name), command, op.Streams[op.Finished]{Output: b.progress.Print})
	return finished.Exited, err
}

// deleteSandboxes acts as the node, so that it works even if the caller's token has been revoked.
func (b *build) deleteSandboxes(ctx context.Context) {
	c := b.client
	for _, name := range b.temporary {
		target := c.System(sandbox.Key{Namespace: c.Namespace, Name: name})
		target.Actor = op.Actor{ID: c.ID, Client: c.Address}
		sandboxes.Delete.Do(ctx, target, op.None{})
	}
	b.temporary = nil
}

func (b *build) cleanUp(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
	defer cancel()
	b.deleteSandboxes(ctx)
	if b.template.State == sandbox.Building {
		b.client.Registry.Templates.Remove(ctx, &b.template)
	}
}

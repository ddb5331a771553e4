package vms

import (
	"context"
	"fmt"
	"os"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
	"github.com/sandbar-edge/sandbar/vms/internal/vmm"
)

// inNewDir makes a directory and calls start, which starts a guest in it. If start fails, inNewDir discards any guest
// that start returned, and removes the directory.
func (p *Pool) inNewDir(start func(dir string) (*guest, error)) (*guest, error) {
	dir, err := p.newDir()
	if err != nil {
		return nil, err
	}
	g, err := start(dir)
	if err == nil {
		return g, nil
	}
	if g != nil {
		g.discard()
	}
	os.RemoveAll(dir)
	return nil, err
}

// launchUnclaimed starts a guest that has no sandbox yet. The guest's volume is a temporary tree, which is loaded from
// treeFile unless that is empty.
func (p *Pool) launchUnclaimed(
	ctx context.Context,
	s *baseSnapshot,
	size string,
	spec vmm.Spec,
	treeFile string,
) (*guest, error) {
	tree, err := p.cfg.OpenBaseSnapshot(treeFile)
	if err != nil {
		return nil, err
	}
	g, err := p.launch(ctx, s, size, spec, tree.Volume(sandbox.Sizes[size].DiskGB<<30, func(sandbox.Change) {}))
	if err != nil {
		tree.Close()
		return nil, err
	}
	g.baseTree = tree
	return g, nil
}

// mount tells the guest to mount its volume as its root.
func (g *guest) mount(ctx context.Context) error {
	defer context.AfterFunc(ctx, func() { g.terminate(context.Cause(ctx)) })()
	return callNoResult(g, channel.Mount, false)
}

// startFromBase returns a guest that has only its template's files.
func (p *Pool) startFromBase(ctx context.Context, k guestKind) (*guest, error) {
	s, err := p.baseFor(ctx, k)
	if err != nil {
		return nil, err
	}
	return p.inNewDir(func(dir string) (*guest, error) {
		if !s.Mounted {
			g, err := p.launchUnclaimed(ctx, s, k.size, s.vmmSpec(dir), "")
			if err != nil {
				return nil, err
			}
			return g, g.mount(ctx)
		}
		g, err := p.launchUnclaimed(ctx, s, k.size, s.vmmSpec(dir), s.file(baseTreeFile))
		if err == nil && s.ListedWorkspace {
			g.volume.listedWorkspace.Store(true)
		}
		return g, err
	})
}

// startWarm is like startFromBase, but also runs a command. That faults in the guest's pages and, under emulation,
// translates its code, so that the sandbox's first command is fast.
func (p *Pool) startWarm(ctx context.Context, k guestKind) (*guest, error) {
	g, err := p.startFromBase(ctx, k)
	if err != nil {
		return nil, err
	}
	if g.base.HasApplication { // the application must stay frozen until a sandbox claims the guest
		return g, nil
	}
	if err := g.runTestCommand(ctx); err != nil {
		g.discard()
		return nil, fmt.Errorf("run a command: %w", err)
	}
	// The first change to the certificate bundle copies it out of the image, so pay for that now. A failure does no
	// harm, because the start adds the real certificates.
	callNoResult(g, channel.AddCertificates, []byte("\n"))
	return g, nil
}

// runTestCommand runs a trivial command, which does not list the workspace.
func (g *guest) runTestCommand(ctx context.Context) error {
	const id = "rehearsal"
	command := channel.Command{ID: id, Exec: sandbox.Exec{Command: "echo; /bin/true", TimeoutMs: 60_000}}
	_, err := call(ctx, g, channel.Start, command)
	var log sandbox.Log
	for err == nil && !log.Finished() {
		log, err = call(ctx, g, channel.Read, channel.ReadRequest{ID: id, Offset: log.End(), Wait: true, Take: true})
	}
	if err != nil {
		return err
	}
	if code := *log.Process.ExitCode; code != 0 && g.base.scope == "" { // a namespace's own image may have no shell
		return fmt.Errorf("it exited with %d", code)
	}
	return callNoResult(g, channel.Forget, id)
}

package vms

import (
	"context"
	"fmt"
	"os"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
	"github.com/sandbar-edge/sandbar/vms/internal/vmm"
)

// inNewDir has start start a guest in a new directory. If that fails, it ends the guest that start
// may have returned, and removes the directory.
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

// launchUnclaimed starts a guest that has no sandbox yet, on a tree with the files of a seed, if it names any.
func (p *Pool) launchUnclaimed(ctx context.Context, s *seed, size string, spec vmm.Spec, files string) (*guest, error) {
	tree, err := p.cfg.SeedTree(files)
	if err != nil {
		return nil, err
	}
	g, err := p.launch(ctx, s, size, spec, tree.Volume(sandbox.Sizes[size].DiskGB<<30, func(sandbox.Change) {}))
	if err != nil {
		tree.Close()
		return nil, err
	}
	g.seedTree = tree
	return g, nil
}

// mount has a guest make its volume its root.
func (g *guest) mount(ctx context.Context) error {
	defer context.AfterFunc(ctx, func() { g.end(context.Cause(ctx)) })()
	return tell(g, channel.Mount, false)
}

// startNew returns a guest that has only its template's files.
func (p *Pool) startNew(ctx context.Context, k kind) (*guest, error) {
	s, err := p.seedFor(ctx, k)
	if err != nil {
		return nil, err
	}
	return p.inNewDir(func(dir string) (*guest, error) {
		if !s.Mounted {
			g, err := p.launchUnclaimed(ctx, s, k.size, s.spec(dir), "")
			if err != nil {
				return nil, err
			}
			return g, g.mount(ctx)
		}
		g, err := p.launchUnclaimed(ctx, s, k.size, s.spec(dir), s.file(seedFiles))
		if err == nil && s.ListedWorkspace {
			g.volume.listedWorkspace.Store(true)
		}
		return g, err
	})
}

// startBlank is startNew for a guest that has run a command, which brings in its pages and,
// under emulation, translates its code.
func (p *Pool) startBlank(ctx context.Context, k kind) (*guest, error) {
	g, err := p.startNew(ctx, k)
	if err != nil {
		return nil, err
	}
	if g.seed.Hot { // whose processes must not go on yet
		return g, nil
	}
	if err := g.rehearse(ctx); err != nil {
		g.discard()
		return nil, fmt.Errorf("run a command: %w", err)
	}
	// The first change to the system's certificates copies them from the image. If this fails, so may that of a start.
	tell(g, channel.Trust, []byte("\n"))
	return g, nil
}

// rehearse runs a command that does not look into the workspace.
func (g *guest) rehearse(ctx context.Context) error {
	const id = "rehearsal"
	command := channel.Command{ID: id, Exec: sandbox.Exec{Command: "echo; /bin/true", TimeoutMs: 60_000}}
	_, err := call(ctx, g, channel.Start, command)
	var log sandbox.Log
	for err == nil && !log.Finished() {
		log, err = call(ctx, g, channel.Read, channel.Cursor{ID: id, Offset: log.End(), Wait: true, Take: true})
	}
	if err != nil {
		return err
	}
	if code := *log.Process.ExitCode; code != 0 && g.seed.scope == "" { // another may have no shell
		return fmt.Errorf("it exited with %d", code)
	}
	return tell(g, channel.Forget, id)
}

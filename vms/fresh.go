package vms

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
	"github.com/sandbar-edge/sandbar/vms/internal/sparse"
	"github.com/sandbar-edge/sandbar/vms/internal/vmm"
)

// mount starts a guest from its seed, on the disk in dir. Exact says that the tree has the
// workspace that is on it.
func (p *Pool) mount(ctx context.Context, k kind, dir string, exact bool) (*guest, error) {
	s, err := p.seedFor(ctx, k)
	if err != nil {
		return nil, err
	}
	spec := vmm.Spec{Dir: dir}
	if s.Mounted || s.memory() != "" {
		spec.From = s.dir
	}
	if !k.hasDisk() {
		err = sparse.Copy(s.file(vmm.Disk), filepath.Join(dir, vmm.Disk))
	} else {
		err = vmm.GrowDisk(ctx, filepath.Join(dir, vmm.Disk), s.Shape.DiskGB, p.driver.Traits().Kernel)
	}
	if err != nil {
		return nil, err
	}
	g, err := p.launch(ctx, s, k.size, spec)
	if err != nil || s.Mounted {
		return g, err
	} else if err = g.adopt(ctx, exact); err != nil {
		g.end(err)
		return nil, err
	}
	return g, nil
}

// adopt has a guest mount its disk, and track the workspace there.
func (g *guest) adopt(ctx context.Context, exact bool) error {
	defer context.AfterFunc(ctx, func() { g.end(context.Cause(ctx)) })()
	_, err := promptly(g, filesPulses, channel.Mount, channel.Nothing{})
	if err == nil {
		_, err = promptly(g, filesPulses, channel.Adopt, exact)
	}
	return err
}

// startNew returns a guest with an empty workspace.
func (p *Pool) startNew(ctx context.Context, k kind) (*guest, error) {
	dir, err := p.newDir()
	if err != nil {
		return nil, err
	}
	g, err := p.mount(ctx, k, dir, false)
	if err != nil {
		os.RemoveAll(dir)
	}
	return g, err
}

// startBlank is startNew for a guest that has run a command, which brings in its pages and,
// under emulation, translates its code.
func (p *Pool) startBlank(ctx context.Context, k kind) (*guest, error) {
	g, err := p.startNew(ctx, k)
	if err != nil {
		return nil, err
	} else if g.seed.Hot { // whose processes must not go on yet
		return g, nil
	} else if err := g.rehearse(ctx); err != nil {
		g.discard()
		return nil, fmt.Errorf("run a command: %w", err)
	}
	// The first change to the system's certificates copies them to the disk. If this fails, so may that of a start.
	tell(g, channel.Trust, []byte("\n"))
	return g, nil
}

func emptyWorkspace(owner sandbox.Owner) sandbox.Pieces {
	return func(take func(sandbox.Piece) error) error {
		return take(sandbox.Piece{Entry: &sandbox.Entry{Type: sandbox.TypeDir, Mode: 0o755, UID: owner.UID, GID: owner.GID}})
	}
}

func (g *guest) rehearse(ctx context.Context) error {
	const id = "rehearsal"
	err := g.push(channel.Scope{}, emptyWorkspace(sandbox.DefaultOwner))
	if err == nil {
		_, err = call(ctx, g, channel.Start, channel.Command{ID: id, Exec: sandbox.Exec{Command: "echo; /bin/true", TimeoutMs: 60_000}})
	}
	for log := (sandbox.Log{}); err == nil && !log.Finished(); {
		if log, err = call(ctx, g, channel.Read, channel.Cursor{ID: id, Offset: log.End(), Wait: true, Take: true}); log.Finished() && *log.Process.ExitCode != 0 && g.seed.scope == "" { // another may have no shell
			err = fmt.Errorf("it exited with %d", *log.Process.ExitCode)
		}
	}
	if err != nil {
		return err
	}
	return tell(g, channel.Forget, id)
}

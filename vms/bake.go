package vms

import (
	"cmp"
	"context"
	"crypto/rand"
	"os"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
	"github.com/sandbar-edge/sandbar/vms/internal/sparse"
	"github.com/sandbar-edge/sandbar/vms/internal/vmm"
)

// Bake starts the application of a template that is building. Once that is ready, the guest becomes
// the template's hot seed, and the machine has lost it. It returns the template with that seed.
func (m *Machine) Bake(ctx context.Context, print func(sandbox.Output) error) (*sandbox.StoredTemplate, error) {
	t := *m.opts.Template
	if err := m.Boot(ctx); err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	g := m.guest
	if g == nil {
		return nil, errDiscarded
	}
	if err := m.bringUp(ctx, g, t.Application, print); err != nil {
		return nil, err
	}
	defer m.discard(errDiscarded)
	p := m.pool
	s := *g.base
	s.ID = digest(rand.Text())
	s.Mounted = true
	s.HasApplication = true
	g.frozen.Store(true)
	err := callNoResult(g, channel.Freeze, channel.Nothing{})
	if err == nil {
		s.dir, err = p.newDir()
	}
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(s.dir)
	if !p.driver.Traits().Kernel {
		err = s.copyAgent(g.base.file(vmm.Agent))
	}
	if err == nil {
		err = s.capture(g, m.tree)
	}
	if err := cmp.Or(err, s.writeDescription()); err != nil {
		return nil, err
	}
	t.Seed, t.SeedKey, t.Driver, t.Size = s.ID, s.Key, p.driver.Traits().Name, g.size
	t.SeedBytes = sparse.Used(s.file(baseTreeFile), s.file(vmm.Memory), s.file(vmm.State))
	t.Bytes += t.SeedBytes
	installed := p.scopedPath(s.scope, "seeds", s.ID)
	if err := installDir(s.dir, installed); err != nil {
		return nil, err
	}
	return &t, p.upload(ctx, s.scope, "seeds", s.ID, installed)
}

// furnishedFile is among a machine's files once its workspace has had files from its template. That
// happens once, so that what a sandbox has deleted does not come back, and so that no application goes
// on from its snapshot with files that are newer.
const furnishedFile = "furnished"

func (m *Machine) furnished() bool {
	data, _ := m.tree.MachineFile(furnishedFile).Content()
	return data != nil
}

// kindOf gives a new machine the hot seed if that can be restored as it is wanted.
func (m *Machine) kindOf(t *sandbox.StoredTemplate) guestKind {
	k := guestKind{scope: scopeOf(t), image: imageOf(t), size: m.opts.Spec().Size}
	if t.Size == k.size && t.SeedKey == m.pool.driver.Traits().Key && !m.furnished() {
		k.applicationBase = t.Seed
	}
	return k
}

// furnish gives a guest what it must know of its template, and the first one its files too.
func (m *Machine) furnish(g *guest, isNew bool) error {
	t := m.opts.Template
	if t == nil {
		return nil
	}
	furnishing := channel.TemplateSetup{
		Owner:   t.Owner,
		Workdir: t.Workdir,
		Copy:    isNew && !g.base.HasApplication && !m.furnished(),
	}
	if copied, err := callWithin(g, filesHeartbeats, channel.ApplyTemplate, furnishing); err != nil || !copied {
		return err
	}
	if err := g.flush(); err != nil {
		return err
	}
	return m.noteFurnished()
}

func (m *Machine) noteFurnished() error {
	return m.tree.KeepMachine(sandbox.Writing(furnishedFile, nil))
}

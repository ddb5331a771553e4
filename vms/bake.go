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

// Bake finishes the build of a template that has an application. It starts the application, waits until it is ready,
// and saves the guest as the template's base snapshot. It returns the template with that snapshot filled in. Afterwards
// the machine has no guest.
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
	if err := newExecutor(exclusiveClient(g), &m.opts).startAndAwait(ctx, t.Application, print); err != nil {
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
		err = s.capture(g, m.store.tree)
	}
	if err := cmp.Or(err, s.writeDescription()); err != nil {
		return nil, err
	}
	t.HotSnapshot = s.ID
	t.HotSnapshotKey = s.Key
	t.Driver = p.driver.Traits().Name
	t.Size = g.size
	t.HotSnapshotBytes = sparse.Used(s.file(baseTreeFile), s.file(vmm.Memory), s.file(vmm.State))
	t.Bytes += t.HotSnapshotBytes
	installed := p.scopedPath(s.scope, "seeds", s.ID)
	if err := installDir(s.dir, installed); err != nil {
		return nil, err
	}
	return &t, p.upload(ctx, s.scope, "seeds", s.ID, installed)
}

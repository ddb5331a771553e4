package vms

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
	"github.com/sandbar-edge/sandbar/vms/internal/sparse"
	"github.com/sandbar-edge/sandbar/vms/internal/vmm"
)

// quietTimeout is how long a guest that is to lose its processes anyway may take to stop them.
const quietTimeout = 30 * time.Second

// quiesce freezes a guest, and brings its files to the tree and to its disk. Unsaved is why the
// tree may lack some.
func (m *Machine) quiesce(g *guest, memory bool) (unsaved, _ error) {
	if !memory {
		defer time.AfterFunc(quietTimeout, func() {
			if !g.frozen.Load() {
				g.end(stopped("it did not answer"))
			}
		}).Stop()
	}
	err := tell(g, channel.Freeze, channel.Nothing{})
	m.meter(g)
	if g.frozen.Store(true); err != nil && memory {
		return err, err
	}
	return cmp.Or(m.pull(g, channel.Scope{Scan: true}), err), tell(g, channel.Flush, memory)
}

// keep puts the files of a guest that has ended in the tree, and their directory in the cache.
func (m *Machine) keep(g *guest, memory, exact bool, notice string) (manifest, error) {
	traits := m.pool.driver.Traits()
	saved := manifest{Save: rand.Text(), Image: g.seed.Image, Size: g.size, DiskGB: g.spec.DiskGB, Kernel: traits.Kernel, Exact: exact, Notice: notice}
	files := []sandbox.Pieces{sparse.Read(g.file(vmm.Disk), "", vmm.Disk)}
	if memory {
		saved.Seed, saved.Key, files = g.seed.ID, traits.Key, append(files, sparse.Read(g.file(vmm.State), "", vmm.State))
		if base := g.seed.memory(); base != "" {
			files = append(files, sparse.Read(g.file(vmm.Memory), base, vmm.Memory))
		}
	}
	return saved, m.tree.KeepMachine(sandbox.Joined(append(files, saved.file)...), true)
}

// suspend ends the guest and keeps it whole. If it fails, the guest goes on if it can. It needs
// m.mu, and leaves the life to its caller unless that is over.
func (m *Machine) suspend() error {
	g := m.guest
	session := g.session.Load()
	if m.pool.cfg.DiskFree() < leastDisk+2*g.MemoryUsed() { // gVisor would not survive the attempt
		return sandbox.DiskFull.Errorf("the node's disk has no room for the VM's memory; free space there")
	}
	unsaved, err := m.quiesce(g, true)
	if unsaved != nil {
		m.mirror.spoil()
	}
	if err == nil {
		err = g.save()
	}
	if err != nil {
		return m.goOn(g, session, err)
	}
	saved, err := m.keep(g, true, unsaved == nil, "")
	if m.detach(); err == nil {
		m.pool.cache.put(saved.Save, m.opts.ID, g.spec.Dir)
		return nil
	}
	// The tree has no room, and the files are still here.
	next, failure := m.pool.launch(m.opts.Owned, g.seed, g.size, vmm.Spec{Dir: g.spec.Dir, From: g.spec.Dir})
	if failure != nil {
		os.RemoveAll(g.spec.Dir)
		m.life.end(stopped("it could not be saved"))
		m.lose("the sandbox's VM could be neither saved nor restored")
		return err
	}
	m.claim(next)
	m.attach(next, true)
	return m.goOn(next, next.session.Load(), err)
}

// goOn thaws a guest that could not be saved, and returns the error for that.
func (m *Machine) goOn(g *guest, followed *channel.Session, err error) error {
	if g.frozen.Store(false); tell(g, channel.Thaw, false) != nil {
		g.end(stopped("it could not be saved"))
		m.buryIfDead()
	} else if session := g.session.Load(); session != followed {
		m.serve(g, session)
	}
	if public, ok := errors.AsType[*sandbox.Error](err); ok {
		return public
	}
	m.pool.cfg.Log.Error("a VM could not be saved", "id", m.opts.ID, "error", err)
	return sandbox.CannotSave.Errorf("the sandbox's VM could not be saved, and the node's log says why")
}

// powerOff ends the guest and its processes, and keeps its disk. It needs m.mu.
func (m *Machine) powerOff(why error) error {
	g, exact, notice := m.guest, false, ""
	if m.life.end(why); g.ctx.Err() == nil {
		unsaved, err := m.quiesce(g, false)
		if exact = unsaved == nil && err == nil; unsaved != nil {
			notice = "changes to the workspace were lost when the VM stopped: " + sandbox.Public(unsaved).Detail
			m.notice.Store(&notice)
		}
	}
	g.end(errDiscarded)
	if m.detach(); !exact {
		m.mirror.spoil()
	}
	if m.opts.Owned.Err() != nil {
		return errors.Join(context.Cause(m.opts.Owned), os.RemoveAll(g.spec.Dir))
	}
	saved, err := m.keep(g, false, exact, notice)
	if err != nil {
		os.RemoveAll(g.spec.Dir)
		return err
	}
	os.Remove(g.file(vmm.Memory))
	m.pool.cache.put(saved.Save, m.opts.ID, g.spec.Dir)
	return nil
}

// buryIfDead keeps the disk of a guest that has ended by itself. Its workspace is made anew from
// the tree, since nobody knows how much of that reached the disk. It needs m.mu.
func (m *Machine) buryIfDead() {
	g := m.guest
	if g == nil || g.ctx.Err() == nil {
		return
	}
	why := context.Cause(g.ctx)
	err := m.powerOff(why)
	if m.opts.Owned.Err() == nil && m.pool.ctx.Err() == nil {
		m.pool.cfg.Log.Warn("a VM stopped", "id", m.opts.ID, "reason", why, "error", err)
		m.pool.cfg.Log.Debug("its console", "id", m.opts.ID, "text", g.Output())
		m.opts.Changed(sandbox.Change{Type: "overflow", Path: sandbox.Root})
		m.lose(why.Error())
	}
}

// Sleep saves the machine in the tree, and closes it for a reason. If its memory is to be kept
// and cannot be, it goes on running; or with must, keeps only its disk.
func (m *Machine) Sleep(why error, must bool) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.buryIfDead()
	g, lost := m.guest, "its sleepMode is disk"
	if g != nil {
		m.pool.saving.Add(1)
		defer func() { time.AfterFunc(quietTimeout, func() { m.pool.saving.Add(-1) }) }() // its commit is still to come
	}
	if g != nil && m.opts.Spec().SleepMode != "disk" {
		if err := m.suspend(); err == nil {
			m.life.end(why)
		} else if lost = sandbox.Public(err).Detail; !must && m.guest != nil {
			return err
		}
	}
	var err error
	if m.closed = why; m.guest != nil {
		err = m.powerOff(why)
		m.lose("the sandbox's processes ended when it slept, because " + lost)
	}
	if g != nil {
		m.awaitShared(g.seed)
	}
	return err
}

// awaitShared gives the node that is next to wake the machine what it needs for that.
func (m *Machine) awaitShared(s *seed) {
	ctx, cancel := context.WithTimeout(m.opts.Owned, startTimeout)
	defer cancel()
	if err := m.pool.shareSeed(ctx, s, m.pool.cluster.Lacks); err != nil && m.opts.Owned.Err() == nil {
		m.pool.cfg.Log.Warn("a seed is not shared yet, so only this node can restore the memory of its guests", "seed", s.ID, "error", err)
	}
}

// Checkpoint calls use while the tree has the whole machine. Its processes then go on.
func (m *Machine) Checkpoint(use func() error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.buryIfDead(); m.guest == nil {
		return use()
	}
	s := m.guest.seed
	if err := m.suspend(); err != nil {
		return err
	}
	err := use()
	if failure := m.start(true, true); failure != nil { // they are still in the tree, for the next try
		m.life.end(failure)
	}
	m.awaitShared(s)
	return err
}

// Restart ends the machine's processes. With resetSystem, it also returns to its template.
func (m *Machine) Restart(why error, resetSystem bool) (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.buryIfDead()
	m.notice.Store(nil)
	had := m.guest != nil
	if had {
		err = m.powerOff(why)
	}
	saved, failure := m.manifest()
	switch {
	case resetSystem:
		m.pool.Forget(m.opts.ID)
		err = m.tree.KeepMachine(sandbox.Removing(manifestFile, vmm.Disk, vmm.State, vmm.Memory, sandbox.Seen), false)
	case saved != nil && saved.Seed != "":
		err = m.dropMemory(*saved)
	default:
		err = cmp.Or(err, failure)
	}
	if had || saved != nil && saved.Seed != "" {
		m.opts.Lost()
	}
	return err
}

// Replace calls restore to give the tree another root, and throws the guest away. If that fails,
// the guest goes on.
func (m *Machine) Replace(why error, restore func() error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.buryIfDead()
	saved, _ := m.manifest()
	g := m.guest
	if err := restore(); err != nil {
		return err
	}
	m.discard(why)
	if m.notice.Store(nil); g != nil || saved != nil && saved.Seed != "" {
		m.opts.Lost()
	}
	return nil
}

// discard needs m.mu.
func (m *Machine) discard(why error) {
	if g := m.guest; g != nil {
		m.life.end(why)
		m.meter(g)
		g.discard()
		m.detach()
	}
}

// Close throws the guest away, if Sleep has not saved it. It does not wait for one that is stuck.
func (m *Machine) Close(why error) {
	if g := m.running.Load(); g != nil {
		m.meter(g)
	}
	m.abort(why) // which frees those who hold m.mu
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed = why
	m.discard(why)
}

package vms

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
	"github.com/sandbar-edge/sandbar/vms/internal/vmm"
)

// shutdownTimeout is how long a guest that is being powered off may take to stop its processes and flush its files.
const shutdownTimeout = 30 * time.Second

// freeze stops a guest's processes.
func (m *Machine) freeze(g *guest) error {
	err := callNoResult(g, channel.Freeze, channel.Nothing{})
	m.Meter.count(g)
	g.frozen.Store(true)
	return err
}

// prepareSnapshot readies a frozen guest for a save, and flushes its writes to the volume. The obstacle describes any
// processes that cannot be saved. With force, those processes have been killed.
func (g *guest) prepareSnapshot(force bool) (obstacle string, _ error) {
	how := channel.PrepareRequest{SavesDeleted: g.pool.driver.Traits().SavesDeleted, Force: force}
	obstacle, err := callWithin(g, filesHeartbeats, channel.Prepare, how)
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%.1000s", obstacle), g.flush()
}

// An unsavableError names the processes that keep a guest's memory from being saved.
type unsavableError string

func (u unsavableError) Error() string {
	return "this release of gVisor cannot save a process that holds a deleted file, and " + string(u)
}

// suspend saves the guest with its processes in the tree, which ends the guest. With force, it first kills any process
// that cannot be saved. After a failure, the guest keeps running if it can. The caller holds m.mu, and decides whether
// m.agent ends; suspend ends it only if the processes are lost.
func (m *Machine) suspend(force bool) error {
	g := m.guest
	session := g.session.Load()
	if m.pool.cfg.DiskFree() < minFreeDisk+2*g.MemoryUsed() { // gVisor would not survive the attempt
		return sandbox.DiskFull.Errorf("the node's disk has no room for the VM's memory; free space there")
	}
	var obstacle, notice string
	err := m.freeze(g)
	if err == nil {
		obstacle, err = g.prepareSnapshot(force)
	}
	if obstacle != "" && !force {
		m.thaw(g, session)
		return unsavableError(obstacle)
	}
	if obstacle != "" {
		notice = "some of the sandbox's processes were ended when it slept: " + unsavableError(obstacle).Error()
		m.notices.processesLost(notice)
	}
	if err == nil {
		err = g.save()
	}
	if err != nil {
		return m.recoverFromFailedSave(g, session, err)
	}
	saved, err := m.store.saveMemory(g, notice)
	m.detach()
	if err == nil {
		m.pool.savedCache.put(saved.SaveID, m.opts.ID, g.spec.Dir)
		return nil
	}
	// The tree did not take the saved memory. The files are still in the guest's directory, so restore from those.
	next, failure := m.starter.launch(g.base, saved, vmm.Spec{Dir: g.spec.Dir, From: g.spec.Dir})
	if failure != nil {
		os.RemoveAll(g.spec.Dir)
		m.agent.end(stoppedError("it could not be saved"))
		m.notices.processesLost("the sandbox's VM could be neither saved nor restored")
		return err
	}
	m.attach(next, true)
	return m.recoverFromFailedSave(next, next.session.Load(), err)
}

// thaw lets a frozen guest run again. If the guest has a newer session than previous, thaw starts to serve that
// session.
func (m *Machine) thaw(g *guest, previous *channel.Session) {
	g.frozen.Store(false)
	if callNoResult(g, channel.Thaw, false) != nil {
		g.terminate(stoppedError("it could not be saved"))
		m.reapIfDead()
	} else if session := g.session.Load(); session != previous {
		m.serve(g, session)
	}
}

// recoverFromFailedSave thaws a guest that could not be saved, and returns an error that is fit for users.
func (m *Machine) recoverFromFailedSave(g *guest, previous *channel.Session, err error) error {
	m.thaw(g, previous)
	if public, ok := errors.AsType[*sandbox.Error](err); ok {
		return public
	}
	m.pool.cfg.Log.Error("a VM could not be saved", "id", m.opts.ID, "error", err)
	return sandbox.CannotSave.Errorf("the sandbox's VM could not be saved, and the node's log says why")
}

// powerOff ends the guest and its processes, and keeps its files. The caller holds m.mu.
func (m *Machine) powerOff(why error) error {
	g := m.guest
	m.agent.end(why)
	if g.ctx.Err() == nil {
		defer time.AfterFunc(shutdownTimeout, func() { g.terminate(stoppedError("it did not answer")) }).Stop()
		m.freeze(g) // if this fails, the files are left as after a power cut
		(&GuestFiles{g: g}).FlushMapped()
	}
	g.discard()
	m.detach()
	if m.opts.Owned.Err() != nil {
		return context.Cause(m.opts.Owned)
	}
	return cmp.Or(m.store.tree.DropUnlinked(), m.store.tree.KeepMachine(g.manifest("").write))
}

// reapIfDead cleans up after a guest that has ended by itself, and reports the loss. The caller holds m.mu.
func (m *Machine) reapIfDead() {
	g := m.guest
	if g == nil || g.ctx.Err() == nil {
		return
	}
	why := context.Cause(g.ctx)
	err := m.powerOff(why)
	if m.opts.Owned.Err() == nil && m.pool.ctx.Err() == nil {
		m.pool.cfg.Log.Warn("a VM stopped", "id", m.opts.ID, "reason", why, "error", err)
		m.pool.cfg.Log.Debug("its console", "id", m.opts.ID, "text", g.Output())
		m.notices.processesLost(why.Error())
	}
}

// Sleep saves the machine in the tree and closes it. Calls that are in progress or come later fail with why. If the
// memory cannot be saved, the machine keeps running and Sleep fails. With must, Sleep then gives up the processes and
// keeps only the files.
func (m *Machine) Sleep(why error, must bool) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.reapIfDead()
	g := m.guest
	lost := "its sleepMode is disk"
	if g != nil {
		m.pool.saving.Add(1)
		// The caller has yet to commit the saved machine, so it counts as saving for a while longer.
		defer time.AfterFunc(shutdownTimeout, func() { m.pool.saving.Add(-1) })
	}
	if g != nil && m.opts.Spec().SleepMode != "disk" {
		if err := m.suspend(true); err == nil {
			m.agent.end(why)
		} else {
			lost = sandbox.Public(err).Detail
			if !must && m.guest != nil {
				m.notices.set("the sandbox could not be put to sleep: " + lost)
				return err
			}
		}
	}
	var err error
	m.closed = why
	if m.guest != nil {
		err = m.powerOff(why)
		m.notices.processesLost("the sandbox's processes ended when it slept, because " + lost)
	}
	if g != nil {
		m.awaitShared(g.base)
	}
	return err
}

// awaitShared waits until the base snapshot is shared, so that another node can wake the machine.
func (m *Machine) awaitShared(s *baseSnapshot) {
	ctx, cancel := context.WithTimeout(m.opts.Owned, startTimeout)
	defer cancel()
	if err := m.pool.shareBase(ctx, s, m.pool.cluster.Lacks); err != nil && m.opts.Owned.Err() == nil {
		m.pool.cfg.Log.Warn("a base snapshot is not shared yet, so only this node can restore its guests",
			"snapshot", s.ID, "error", err)
	}
}

// Checkpoint saves the whole machine in the tree, calls use, and then resumes the processes in a new guest.
func (m *Machine) Checkpoint(use func() error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.reapIfDead()
	if m.guest == nil {
		return use()
	}
	s := m.guest.base
	if err := m.suspend(false); errors.As(err, new(unsavableError)) {
		return m.checkpointFilesOnly(err, use)
	} else if err != nil {
		return err
	}
	err := use()
	// The processes stay saved in the tree, for the next start.
	if failure := m.start(bootIfNeeded, true); failure != nil {
		m.agent.end(failure)
	}
	m.awaitShared(s)
	return err
}

// checkpointFilesOnly is Checkpoint for a guest that cannot be saved. The guest keeps running, and use sees a tree with
// the files but no processes. The caller holds m.mu.
func (m *Machine) checkpointFilesOnly(why error, use func() error) error {
	g := m.guest
	if g == nil { // the guest did not survive the attempt
		return use()
	}
	m.notices.set("the last snapshot or fork has the sandbox's files and none of its processes: " + why.Error())
	copied := g.manifest("the sandbox has the files of its original and none of its processes: " + why.Error())
	if err := m.store.tree.KeepMachine(copied.write); err != nil {
		return err
	}
	return cmp.Or(use(), m.store.markRunning(g))
}

// Restart ends the machine's processes, whether running or saved. With resetSystem, it also resets every file outside
// the workspace to the template.
func (m *Machine) Restart(why error, resetSystem bool) (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.reapIfDead()
	m.notices.set("")
	wasRunning := m.guest != nil
	if wasRunning {
		err = m.powerOff(why)
	}
	saved, failure := m.store.manifest()
	switch {
	case resetSystem:
		m.pool.Forget(m.opts.ID)
		all := sandbox.RemoveDiff(manifestFile, vmm.State, vmm.Memory, vmm.OldDisk, oldWorkspace)
		if err = m.store.tree.KeepMachine(all); err == nil {
			err = m.store.tree.ClearSystem()
		}
	case saved != nil && (saved.hasMemory() || saved.Notice != ""):
		err = m.store.dropMemory(*saved)
	default:
		err = cmp.Or(err, failure)
	}
	if wasRunning || saved.hasMemory() {
		m.notices.onProcessesLost()
	}
	return err
}

// Replace calls restore, which gives the tree another root, and then discards the guest. If restore fails, the guest
// keeps running.
func (m *Machine) Replace(why error, restore func() error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.reapIfDead()
	saved, _ := m.store.manifest()
	g := m.guest
	var err error
	if g == nil {
		err = restore()
	} else {
		err = g.volume.replace(nil, restore) // so that no write of the old guest reaches the new root
	}
	if err != nil {
		return err
	}
	m.discard(why)
	m.notices.set("")
	if g != nil || saved.hasMemory() {
		m.notices.onProcessesLost()
	}
	return nil
}

// discard ends the guest without saving anything. The caller holds m.mu.
func (m *Machine) discard(why error) {
	if g := m.guest; g != nil {
		m.agent.end(why)
		m.Meter.count(g)
		g.discard()
		m.detach()
	}
}

// Close discards the guest, unless Sleep has saved it. Close does not wait for a guest that is stuck.
func (m *Machine) Close(why error) {
	if g := m.running.Load(); g != nil {
		m.Meter.count(g)
	}
	m.abort(why) // this fails the calls that hold m.mu
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed = why
	m.discard(why)
}

package vms

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
	"github.com/sandbar-edge/sandbar/vms/internal/sparse"
	"github.com/sandbar-edge/sandbar/vms/internal/vmm"
)

// shutdownTimeout is how long a guest that is to lose its processes anyway may take to stop them.
const shutdownTimeout = 30 * time.Second

// freeze stops a guest's processes.
func (m *Machine) freeze(g *guest) error {
	err := callNoResult(g, channel.Freeze, channel.Nothing{})
	m.meter(g)
	g.frozen.Store(true)
	return err
}

// prepareSnapshot readies a frozen guest for a snapshot, and brings all that it has written to its volume. It names
// the processes that cannot be saved, if there are any. With force it has ended those.
func (g *guest) prepareSnapshot(force bool) (obstacle string, _ error) {
	how := channel.PrepareRequest{SavesDeleted: g.pool.driver.Traits().SavesDeleted, Force: force}
	obstacle, err := callWithin(g, filesHeartbeats, channel.Prepare, how)
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%.1000s", obstacle), g.flush()
}

// keepMemory puts the state and the memory of a guest that has been saved in the tree.
func (m *Machine) keepMemory(g *guest, notice string) (saved manifest, err error) {
	saved = m.manifestOf(g, notice)
	saved.Base, saved.DriverKey, saved.SaveID = g.base.ID, m.pool.driver.Traits().Key, rand.Text()
	if g.server != nil { // gVisor has saved its own copies of those, and the next guest's server will know of none
		if err := m.tree.DropUnlinked(); err != nil {
			return saved, err
		}
	}
	if saved.Fingerprint, err = m.tree.Fingerprint(); err != nil {
		return saved, err
	}
	files := []sandbox.Pieces{sparse.Read(g.file(vmm.State), "", vmm.State), saved.write}
	if base := g.base.memoryFile(); base != "" {
		files = append(files, sparse.Read(g.file(vmm.Memory), base, vmm.Memory))
	}
	return saved, m.tree.KeepMachine(sandbox.Joined(files...))
}

// An unsavableError names the processes that keep a guest's memory from being saved.
type unsavableError string

func (u unsavableError) Error() string {
	return "this release of gVisor cannot save a process that holds a deleted file, and " + string(u)
}

// suspend ends the guest and keeps it whole. With force, it first ends any process that cannot be saved.
// If it fails, the guest goes on if it can. It needs m.mu, and leaves the life to its caller unless that is over.
func (m *Machine) suspend(force bool) error {
	g := m.guest
	session := g.session.Load()
	if m.pool.cfg.DiskFree() < leastDisk+2*g.MemoryUsed() { // gVisor would not survive the attempt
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
		m.lose(notice)
	}
	if err == nil {
		err = g.save()
	}
	if err != nil {
		return m.recoverFromFailedSave(g, session, err)
	}
	saved, err := m.keepMemory(g, notice)
	m.detach()
	if err == nil {
		m.pool.savedCache.put(saved.SaveID, m.opts.ID, g.spec.Dir)
		return nil
	}
	// The tree has no room, and the state is still here.
	next, failure := m.launch(g.base, saved, vmm.Spec{Dir: g.spec.Dir, From: g.spec.Dir})
	if failure != nil {
		os.RemoveAll(g.spec.Dir)
		m.agent.end(stoppedError("it could not be saved"))
		m.lose("the sandbox's VM could be neither saved nor restored")
		return err
	}
	m.attach(next, true)
	return m.recoverFromFailedSave(next, next.session.Load(), err)
}

// thaw has a frozen guest go on. Followed is its session from before.
func (m *Machine) thaw(g *guest, followed *channel.Session) {
	g.frozen.Store(false)
	if callNoResult(g, channel.Thaw, false) != nil {
		g.terminate(stoppedError("it could not be saved"))
		m.reapIfDead()
	} else if session := g.session.Load(); session != followed {
		m.serve(g, session)
	}
}

// recoverFromFailedSave thaws a guest that could not be saved, and returns the error for that.
func (m *Machine) recoverFromFailedSave(g *guest, followed *channel.Session, err error) error {
	m.thaw(g, followed)
	if public, ok := errors.AsType[*sandbox.Error](err); ok {
		return public
	}
	m.pool.cfg.Log.Error("a VM could not be saved", "id", m.opts.ID, "error", err)
	return sandbox.CannotSave.Errorf("the sandbox's VM could not be saved, and the node's log says why")
}

// powerOff ends the guest and its processes. It needs m.mu.
func (m *Machine) powerOff(why error) error {
	g := m.guest
	m.agent.end(why)
	if g.ctx.Err() == nil {
		defer time.AfterFunc(shutdownTimeout, func() { g.terminate(stoppedError("it did not answer")) }).Stop()
		m.freeze(g) // if that fails, the files are as after a power cut
		(&GuestFiles{g: g}).FlushMapped()
	}
	g.discard()
	m.detach()
	if m.opts.Owned.Err() != nil {
		return context.Cause(m.opts.Owned)
	}
	return cmp.Or(m.tree.DropUnlinked(), m.tree.KeepMachine(m.manifestOf(g, "").write))
}

// reapIfDead lets go of a guest that has ended by itself. It needs m.mu.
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
		m.lose(why.Error())
	}
}

// Sleep saves the machine in the tree, and closes it for a reason. If its memory is to be kept
// and cannot be, it goes on running; or with must, keeps only its files.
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
				m.notice.Store(new("the sandbox could not be put to sleep: " + lost))
				return err
			}
		}
	}
	var err error
	m.closed = why
	if m.guest != nil {
		err = m.powerOff(why)
		m.lose("the sandbox's processes ended when it slept, because " + lost)
	}
	if g != nil {
		m.awaitShared(g.base)
	}
	return err
}

// awaitShared gives the node that is next to wake the machine what it needs for that.
func (m *Machine) awaitShared(s *baseSnapshot) {
	ctx, cancel := context.WithTimeout(m.opts.Owned, startTimeout)
	defer cancel()
	if err := m.pool.shareBase(ctx, s, m.pool.cluster.Lacks); err != nil && m.opts.Owned.Err() == nil {
		m.pool.cfg.Log.Warn(
			"a seed is not shared yet, so only this node can restore the memory of its guests",
			"seed",
			s.ID,
			"error",
			err,
		)
	}
}

// Checkpoint calls use while the tree has the whole machine. Its processes then go on.
func (m *Machine) Checkpoint(use func() error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.reapIfDead()
	if m.guest == nil {
		return use()
	}
	s := m.guest.base
	if err := m.suspend(false); errors.As(err, new(unsavableError)) {
		return m.checkpointFiles(err, use)
	} else if err != nil {
		return err
	}
	err := use()
	if failure := m.start(true, true); failure != nil { // they are still in the tree, for the next try
		m.agent.end(failure)
	}
	m.awaitShared(s)
	return err
}

// checkpointFiles is Checkpoint for a guest that cannot be saved, and that therefore runs on untouched. The
// copy has its files, and no processes. It needs m.mu.
func (m *Machine) checkpointFiles(why error, use func() error) error {
	g := m.guest
	if g == nil { // it did not survive the attempt
		return use()
	}
	m.notice.Store(new("the last snapshot or fork has the sandbox's files and none of its processes: " + why.Error()))
	copied := m.manifestOf(g, "the sandbox has the files of its original and none of its processes: "+why.Error())
	if err := m.tree.KeepMachine(copied.write); err != nil {
		return err
	}
	return cmp.Or(use(), m.noteRunning(g))
}

// Restart ends the machine's processes. With resetSystem, it also returns to its template.
func (m *Machine) Restart(why error, resetSystem bool) (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.reapIfDead()
	m.notice.Store(nil)
	had := m.guest != nil
	if had {
		err = m.powerOff(why)
	}
	saved, failure := m.manifest()
	switch {
	case resetSystem:
		m.pool.Forget(m.opts.ID)
		all := sandbox.Removing(manifestFile, vmm.State, vmm.Memory, vmm.OldDisk, oldWorkspace)
		if err = m.tree.KeepMachine(all); err == nil {
			err = m.tree.ClearSystem()
		}
	case saved != nil && (saved.hasMemory() || saved.Notice != ""):
		err = m.dropMemory(*saved)
	default:
		err = cmp.Or(err, failure)
	}
	if had || saved.hasMemory() {
		m.opts.Lost()
	}
	return err
}

// Replace calls restore to give the tree another root, and throws the guest away. If that fails,
// the guest goes on.
func (m *Machine) Replace(why error, restore func() error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.reapIfDead()
	saved, _ := m.manifest()
	g := m.guest
	var err error
	if g == nil {
		err = restore()
	} else {
		err = g.volume.replace(nil, restore) // so that none of its writes reaches the other root
	}
	if err != nil {
		return err
	}
	m.discard(why)
	m.notice.Store(nil)
	if g != nil || saved.hasMemory() {
		m.opts.Lost()
	}
	return nil
}

// discard needs m.mu.
func (m *Machine) discard(why error) {
	if g := m.guest; g != nil {
		m.agent.end(why)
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

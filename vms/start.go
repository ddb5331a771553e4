package vms

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
	"github.com/sandbar-edge/sandbar/vms/internal/sparse"
	"github.com/sandbar-edge/sandbar/vms/internal/vmm"
)

// start gives the machine a guest: the one that was saved, one on its files, or a new one. It needs m.mu.
func (m *Machine) start(boot, afterCheckpoint bool) error {
	saved, err := m.manifest()
	if err != nil {
		return err
	}
	if saved != nil && saved.Notice != "" {
		m.notice.Store(&saved.Notice)
	}
	if !boot && !saved.hasMemory() {
		return errNoProcesses
	}
	if err := m.opts.Starting(); err != nil {
		return err
	}
	if saved != nil && saved.Kernel && !m.pool.driver.Traits().Kernel {
		return sandbox.Unplaceable.Errorf("the sandbox's files were written by a guest kernel, " +
			"and gVisor cannot use those safely; move it to a node with Firecracker or QEMU")
	}
	if !afterCheckpoint { // a machine that goes on after a snapshot had its share a moment ago
		if err := m.takeShare(); err != nil {
			return err
		}
	}
	defer func() {
		if m.guest == nil {
			m.hold(0)
		}
	}()
	if saved != nil && saved.Version == diskImageManifest {
		if saved, err = m.upgrade(*saved); err != nil {
			return m.cannotStart(err)
		}
	}
	var lost cannotResumeError
	if saved.hasMemory() {
		if err := m.resume(*saved, afterCheckpoint); !errors.As(err, &lost) {
			return m.cannotStart(err)
		}
	}
	g, err := m.bootOn(saved)
	if err != nil {
		return m.cannotStart(err)
	}
	if lost != "" {
		why := "the sandbox started with its files but without its processes, because " + string(lost)
		if afterCheckpoint {
			m.agent.end(stoppedError(why))
		}
		m.lose(why)
	}
	m.attach(g, false)
	if !g.base.HasApplication {
		m.startApplication(g)
	}
	return nil
}

// cannotStart returns an error that is fit for users, or nil for nil.
func (m *Machine) cannotStart(err error) error {
	if err == nil || isRefusal(err) {
		return publicPart(err)
	}
	m.pool.cfg.Log.Error("a VM did not start", "id", m.opts.ID, "error", err)
	return sandbox.GuestFailed.Errorf(
		`the sandbox's VM did not start, and the node's log says why. ` +
			`Try again, restore a snapshot, or restart it, if need be with {"resetSystem": true}`,
	)
}

// isRefusal reports whether a start failed for a reason that is not the guest's, such as a lack of memory.
func isRefusal(err error) bool {
	public, ok := errors.AsType[*sandbox.Error](err)
	return ok && public.Code != sandbox.GuestFailed
}

func publicPart(err error) error {
	if public, ok := errors.AsType[*sandbox.Error](err); ok {
		return public
	}
	return err
}

// A cannotResumeError says why a machine's memory can never be restored here.
type cannotResumeError string

func (why cannotResumeError) Error() string { return string(why) }

// resume has the saved processes go on. If it fails with another error than cannotResume, they are still saved.
func (m *Machine) resume(saved manifest, afterCheckpoint bool) error {
	g, err := m.restore(saved)
	if err == nil {
		// No crash can run the processes twice, since the cluster first hears that the memory has been used.
		if err = m.noteRunning(g); err != nil {
			g.discard()
			return sandbox.Public(err)
		}
		err = m.tree.Commit(g.ctx)
		if err == nil {
			err = g.unlessStuck(func() error { return m.letRun(g, afterCheckpoint) })
		}
		if err == nil {
			m.attach(g, afterCheckpoint)
			return nil
		}
		g.discard()
	}
	if _, final := errors.AsType[cannotResumeError](
		err,
	); final || g == nil && isRefusal(err) ||
		m.opts.Owned.Err() != nil {
		return err
	}
	m.pool.cfg.Log.Warn("a saved VM did not wake", "id", m.opts.ID, "error", err)
	return cannotResumeError("its saved memory did not wake")
}

// restore starts a guest from the saved memory. Its processes are still frozen.
func (m *Machine) restore(saved manifest) (*guest, error) {
	if here := m.pool.driver.Traits().Key; saved.DriverKey != here {
		return nil, cannotResumeError(
			fmt.Sprintf("its memory was saved under %q and this node has %q", saved.DriverKey, here),
		)
	}
	if now, err := m.tree.Fingerprint(); err != nil {
		return nil, err
	} else if now != saved.Fingerprint {
		return nil, cannotResumeError("its files were changed while its VM could not be woken")
	}
	s, err := m.pool.baseByID(m.opts.Owned, scopeOf(m.opts.Template), saved.Base)
	if errors.Is(err, errNoCopy) {
		return nil, cannotResumeError("the seed or the image that its memory depends on was lost with another node")
	}
	if err != nil {
		return nil, sandbox.Public(err)
	}
	dir, err := m.savedDirectory(saved, s)
	if err != nil {
		return nil, sandbox.Public(err)
	}
	g, err := m.launch(s, saved, vmm.Spec{Dir: dir, From: dir})
	if err != nil {
		os.RemoveAll(dir)
	}
	return g, err
}

// launch starts a guest on the sandbox's files.
func (m *Machine) launch(s *baseSnapshot, of manifest, spec vmm.Spec) (*guest, error) {
	g, err := m.pool.launch(m.opts.Owned, s, of.Size, spec, m.volume(of.DiskGB))
	if err == nil {
		m.claim(g, of.DiskGB)
	}
	return g, err
}

// savedDirectory returns one with a machine's state and memory: the one that it left here, or else a new one.
func (m *Machine) savedDirectory(saved manifest, s *baseSnapshot) (dir string, err error) {
	dir = m.pool.savedCache.take(saved.SaveID, m.opts.ID)
	if dir != "" {
		return dir, nil
	}
	if dir, err = m.pool.newDir(); err != nil {
		return "", err
	}
	err = sparse.Write(filepath.Join(dir, vmm.State), "", m.tree.MachineFile(vmm.State))
	if base := s.memoryFile(); err == nil && base != "" {
		err = sparse.Write(filepath.Join(dir, vmm.Memory), base, m.tree.MachineFile(vmm.Memory))
	}
	if err != nil {
		os.RemoveAll(dir)
	}
	return dir, err
}

// bootOn returns a running guest with no processes of the sandbox's. Saved is nil if it has never had one.
func (m *Machine) bootOn(saved *manifest) (g *guest, err error) {
	if saved == nil {
		g, err = m.startNew()
	} else {
		g, err = m.startOnFiles(*saved)
	}
	if err != nil {
		return nil, err
	}
	if err = m.furnish(g, saved == nil); err == nil {
		err = m.noteRunning(g)
	}
	if err == nil {
		err = m.letRun(g, false)
	}
	if err != nil {
		g.discard()
		return nil, err
	}
	return g, nil
}

// letRun lets a guest's processes go on.
func (m *Machine) letRun(g *guest, afterCheckpoint bool) error {
	if err := m.pool.markUsed(g.base); err != nil {
		return err
	}
	m.trust(g)
	if m.opts.Spec().AtHome() {
		if err := callNoResult(g, channel.ShareHome, channel.Nothing{}); err != nil {
			return err
		}
	}
	return callNoResult(g, channel.Thaw, !afterCheckpoint)
}

// startNew takes a guest that has its template's files, and moves it to the sandbox's tree.
func (m *Machine) startNew() (*guest, error) {
	g, err := m.takeNew()
	if err != nil {
		return nil, err
	}
	m.claim(g, sandbox.Sizes[g.size].DiskGB)
	if err := m.adopt(g); err != nil {
		g.discard()
		return nil, err
	}
	return g, nil
}

func (m *Machine) takeNew() (*guest, error) {
	if t := m.opts.Template; t != nil {
		k := m.kindOf(t)
		g, err := m.pool.takeGuest(m.opts.Owned, k)
		if errors.Is(err, errNoCopy) && k.applicationBase != "" { // its seed is of another format's root
			k.applicationBase = ""
			return m.pool.takeGuest(m.opts.Owned, k)
		}
		return g, err
	}
	spec := m.opts.Spec()
	id := m.pool.images()[spec.Template]
	if id == "" {
		return nil, sandbox.NotSetUp(`the node has no template %q; build it with "sandbar setup"`, spec.Template)
	}
	k := guestKind{image: id, size: spec.Size}
	if _, has := m.pool.cfg.Preloaded[spec.Template]; has {
		k.preloaded = spec.Template
	}
	return m.pool.takeGuest(m.opts.Owned, k)
}

// adopt moves a guest from its seed's tree to the sandbox's. If it has never looked into its workspace, it
// simply finds the sandbox's files there, however many they are. If it has, its agent moves them in.
func (m *Machine) adopt(g *guest) error {
	if err := g.flush(); err != nil {
		return err
	}
	defer g.closeBaseTree()
	hadFiles := false
	err := m.tree.Adopt(g.baseTree, g.volume.listedWorkspace.Load(), func(adoption sandbox.Adoption) error {
		hadFiles = adoption.HadFiles
		err := m.moveIn(g, adoption)
		if err != nil {
			g.terminate(err)
		}
		return err
	})
	if err != nil || !hadFiles {
		return err
	}
	return m.noteFurnished()
}

func (m *Machine) moveIn(g *guest, adoption sandbox.Adoption) error {
	g.volume.replace(m.volume(g.diskGB), nil)
	files := &GuestFiles{g: g}
	top := adoption.Top
	if adoption.Staged != "" {
		if err := files.Place(adoption.Staged, sandbox.Root); err != nil {
			return err
		}
	}
	attrs := sandbox.Attrs{Mode: &top.Mode, ModifiedAt: &top.ModifiedAt}
	return files.change(channel.FileOp{Op: "attrs", Attrs: attrs, Owner: &sandbox.Owner{UID: top.UID, GID: top.GID}})
}

// startOnFiles boots a guest on the files that an earlier one left.
func (m *Machine) startOnFiles(saved manifest) (*guest, error) {
	m.pool.Forget(m.opts.ID)
	s, err := m.baseForFiles(&saved)
	if err == nil {
		err = m.tree.DropUnlinked()
	}
	if err != nil {
		return nil, err
	}
	return m.pool.inNewDir(func(dir string) (*guest, error) {
		g, err := m.launch(s, saved, s.vmmSpec(dir))
		if err != nil {
			return nil, err
		}
		return g, g.mount(m.opts.Owned)
	})
}

// baseForFiles returns the seed for a machine that has files of its own, and gives its manifest the sandbox's size.
func (m *Machine) baseForFiles(saved *manifest) (*baseSnapshot, error) {
	spec := m.opts.Spec()
	saved.Size, saved.DiskGB = spec.Size, max(saved.DiskGB, sandbox.Sizes[spec.Size].DiskGB)
	k := guestKind{image: saved.Image, size: spec.Size, hasFiles: true}
	if t := m.opts.Template; t != nil {
		k.scope, k.image = scopeOf(t), imageOf(t)
	} else if _, err := m.pool.imageRoot(m.opts.Owned, "", k.image); errors.Is(err, errNoCopy) &&
		m.pool.images()[spec.Template] != "" {
		k.image = m.pool.images()[spec.Template]
		m.notice.Store(
			new("the sandbox's image was lost with another node, so it has this node's build of its template"),
		)
	} else if err != nil {
		return nil, err
	}
	return m.pool.baseFor(m.opts.Owned, k)
}

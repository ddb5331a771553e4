package vms

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
	"github.com/sandbar-edge/sandbar/vms/internal/sparse"
	"github.com/sandbar-edge/sandbar/vms/internal/vmm"
)

// A starter produces the guests of one machine. It restores a guest from saved memory, boots one on the files that an
// earlier guest left, or takes a new one from the pool. The Machine decides when, and holds its lock meanwhile.
type starter struct {
	pool    *Pool
	opts    *Options
	store   *machineStore
	notices *notices
	// oneShot marks the machine of a one-shot run. That run has no sandbox, so it continues without the node's lease.
	oneShot bool
}

// claim ties a guest to the node's ownership of the sandbox: the guest is terminated when that ownership ends.
func (s *starter) claim(g *guest, diskGB int64) {
	g.diskGB = diskGB
	g.namespace.Store(s.opts.Namespace)
	g.needsLease.Store(!s.oneShot)
	g.meteredCPU.Store(int64(g.CPUUsed())) // the sandbox is not charged for the guest's start
	stop := context.AfterFunc(s.opts.Owned, func() { g.terminate(context.Cause(s.opts.Owned)) })
	context.AfterFunc(g.ctx, func() { stop() })
}

// publicError turns the failure of a start into an error that is fit for users, and logs what it hides.
func (s *starter) publicError(err error) error {
	if err == nil || isRefusal(err) {
		return publicPart(err)
	}
	s.pool.cfg.Log.Error("a VM did not start", "id", s.opts.ID, "error", err)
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

// resume returns a guest in which the saved processes are running. It fails with a cannotResumeError if they are lost
// for good. After any other error they are still saved.
func (s *starter) resume(saved manifest, afterCheckpoint bool) (*guest, error) {
	g, err := s.restore(saved)
	if _, lost := errors.AsType[cannotResumeError](err); lost || isRefusal(err) {
		return nil, err
	}
	if err == nil {
		// The cluster first learns that the saved memory has been used, so no crash can run the processes twice.
		if err = s.store.markRunning(g); err != nil {
			g.discard()
			return nil, sandbox.Public(err)
		}
		err = s.store.tree.Commit(g.ctx)
		if err == nil {
			err = g.unlessStuck(func() error { return s.unfreeze(g, afterCheckpoint) })
		}
		if err == nil {
			return g, nil
		}
		g.discard()
	}
	if s.opts.Owned.Err() != nil {
		return nil, err
	}
	s.pool.cfg.Log.Warn("a saved VM did not wake", "id", s.opts.ID, "error", err)
	return nil, cannotResumeError("its saved memory did not wake")
}

// restore starts a guest from the saved memory. The guest's processes are still frozen.
func (s *starter) restore(saved manifest) (*guest, error) {
	if here := s.pool.driver.Traits().Key; saved.DriverKey != here {
		return nil, cannotResumeError(
			fmt.Sprintf("its memory was saved under %q and this node has %q", saved.DriverKey, here),
		)
	}
	if now, err := s.store.tree.Fingerprint(); err != nil {
		return nil, err
	} else if now != saved.Fingerprint {
		return nil, cannotResumeError("its files were changed while its VM could not be woken")
	}
	base, err := s.pool.baseByID(s.opts.Owned, scopeOf(s.opts.Template), saved.Base)
	if errors.Is(err, errNoCopy) {
		return nil, cannotResumeError(
			"the base snapshot or the image that its memory depends on was lost with another node",
		)
	}
	if err != nil {
		return nil, sandbox.Public(err)
	}
	dir, err := s.savedDirectory(saved, base)
	if err != nil {
		return nil, sandbox.Public(err)
	}
	g, err := s.launch(base, saved, vmm.Spec{Dir: dir, From: dir})
	if err != nil {
		os.RemoveAll(dir)
	}
	return g, err
}

// launch starts a guest on the sandbox's files.
func (s *starter) launch(base *baseSnapshot, of manifest, spec vmm.Spec) (*guest, error) {
	g, err := s.pool.launch(s.opts.Owned, base, of.Size, spec, s.store.volume(of.DiskGB))
	if err == nil {
		s.claim(g, of.DiskGB)
	}
	return g, err
}

// savedDirectory returns a directory that holds the machine's saved state and memory. It takes the directory from the
// cache if possible, and otherwise reads the files from the tree.
func (s *starter) savedDirectory(saved manifest, base *baseSnapshot) (dir string, err error) {
	dir = s.pool.savedCache.take(saved.SaveID, s.opts.ID)
	if dir != "" {
		return dir, nil
	}
	if dir, err = s.pool.newDir(); err != nil {
		return "", err
	}
	err = sparse.Write(filepath.Join(dir, vmm.State), "", s.store.tree.MachineFile(vmm.State))
	if memory := base.memoryFile(); err == nil && memory != "" {
		err = sparse.Write(filepath.Join(dir, vmm.Memory), memory, s.store.tree.MachineFile(vmm.Memory))
	}
	if err != nil {
		os.RemoveAll(dir)
	}
	return dir, err
}

// boot returns a running guest that has none of the sandbox's earlier processes. The manifest is nil if the sandbox has
// never had a guest.
func (s *starter) boot(saved *manifest) (g *guest, err error) {
	if saved == nil {
		g, err = s.startNew()
	} else {
		g, err = s.startOnFiles(*saved)
	}
	if err != nil {
		return nil, err
	}
	if err = s.applyTemplate(g, saved == nil); err == nil {
		err = s.store.markRunning(g)
	}
	if err == nil {
		err = s.unfreeze(g, false)
	}
	if err != nil {
		g.discard()
		return nil, err
	}
	return g, nil
}

// unfreeze finishes a guest's setup and lets its processes run.
func (s *starter) unfreeze(g *guest, afterCheckpoint bool) error {
	if err := s.pool.markUsed(g.base); err != nil {
		return err
	}
	s.addCertificates(g)
	if s.opts.Spec().AtHome() {
		if err := callNoResult(g, channel.ShareHome, channel.Nothing{}); err != nil {
			return err
		}
	}
	return callNoResult(g, channel.Thaw, !afterCheckpoint)
}

// startNew takes a guest that has only its template's files, and moves it onto the sandbox's tree.
func (s *starter) startNew() (*guest, error) {
	g, err := s.takeNew()
	if err != nil {
		return nil, err
	}
	s.claim(g, sandbox.Sizes[g.size].DiskGB)
	if err := s.adopt(g); err != nil {
		g.discard()
		return nil, err
	}
	return g, nil
}

func (s *starter) takeNew() (*guest, error) {
	if t := s.opts.Template; t != nil {
		k := s.kindOf(t)
		g, err := s.pool.takeGuest(s.opts.Owned, k)
		if errors.Is(err, errNoCopy) && k.applicationBase != "" { // the snapshot was made on an image of another format
			k.applicationBase = ""
			return s.pool.takeGuest(s.opts.Owned, k)
		}
		return g, err
	}
	spec := s.opts.Spec()
	id := s.pool.images()[spec.Template]
	if id == "" {
		return nil, sandbox.NotSetUp(`the node has no template %q; build it with "sandbar setup"`, spec.Template)
	}
	k := guestKind{image: id, size: spec.Size}
	if _, has := s.pool.cfg.Preloaded[spec.Template]; has {
		k.preloaded = spec.Template
	}
	return s.pool.takeGuest(s.opts.Owned, k)
}

// adopt moves a guest from its base snapshot's tree to the sandbox's tree. A guest that has never listed its workspace
// simply finds the sandbox's files there, however many they are. Otherwise it has cached a listing, so its agent must
// move the files in.
func (s *starter) adopt(g *guest) error {
	if err := g.flush(); err != nil {
		return err
	}
	defer g.closeBaseTree()
	hadFiles := false
	err := s.store.tree.Adopt(g.baseTree, g.volume.listedWorkspace.Load(), func(adoption sandbox.Adoption) error {
		hadFiles = adoption.HadFiles
		err := s.moveIn(g, adoption)
		if err != nil {
			g.terminate(err)
		}
		return err
	})
	if err != nil || !hadFiles {
		return err
	}
	return s.store.markTemplateCopied()
}

func (s *starter) moveIn(g *guest, adoption sandbox.Adoption) error {
	g.volume.replace(s.store.volume(g.diskGB), nil)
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
func (s *starter) startOnFiles(saved manifest) (*guest, error) {
	s.pool.Forget(s.opts.ID)
	base, err := s.baseForFiles(&saved)
	if err == nil {
		err = s.store.tree.DropUnlinked()
	}
	if err != nil {
		return nil, err
	}
	return s.pool.inNewDir(func(dir string) (*guest, error) {
		g, err := s.launch(base, saved, base.vmmSpec(dir))
		if err != nil {
			return nil, err
		}
		return g, g.mount(s.opts.Owned)
	})
}

// baseForFiles returns the base snapshot for a machine that already has files. It also updates the manifest to the
// sandbox's current size.
func (s *starter) baseForFiles(saved *manifest) (*baseSnapshot, error) {
	spec := s.opts.Spec()
	saved.Size = spec.Size
	saved.DiskGB = max(saved.DiskGB, sandbox.Sizes[spec.Size].DiskGB)
	k := guestKind{image: saved.Image, size: spec.Size, hasFiles: true}
	if t := s.opts.Template; t != nil {
		k.scope = scopeOf(t)
		k.image = imageOf(t)
		return s.pool.baseFor(s.opts.Owned, k)
	}
	_, err := s.pool.imageRoot(s.opts.Owned, "", k.image)
	if installed := s.pool.images()[spec.Template]; errors.Is(err, errNoCopy) && installed != "" {
		k.image = installed
		s.notices.set("the sandbox's image was lost with another node, so it has this node's build of its template")
	} else if err != nil {
		return nil, err
	}
	return s.pool.baseFor(s.opts.Owned, k)
}

// kindOf returns the kind of guest for a new machine of a namespace's own template. The guest starts with the
// application running if the template's snapshot has the right size and driver.
func (s *starter) kindOf(t *sandbox.StoredTemplate) guestKind {
	k := guestKind{scope: scopeOf(t), image: imageOf(t), size: s.opts.Spec().Size}
	if t.Size == k.size && t.HotSnapshotKey == s.pool.driver.Traits().Key && !s.store.hasTemplateFiles() {
		k.applicationBase = t.HotSnapshot
	}
	return k
}

// applyTemplate gives a guest the settings of a namespace's own template. A sandbox's first guest also copies the
// template's files into the workspace.
func (s *starter) applyTemplate(g *guest, isNew bool) error {
	t := s.opts.Template
	if t == nil {
		return nil
	}
	setup := channel.TemplateSetup{
		Owner:   t.Owner,
		Workdir: t.Workdir,
		Copy:    isNew && !g.base.HasApplication && !s.store.hasTemplateFiles(),
	}
	copied, err := callWithin(g, filesHeartbeats, channel.ApplyTemplate, setup)
	if err != nil || !copied {
		return err
	}
	if err := g.flush(); err != nil {
		return err
	}
	return s.store.markTemplateCopied()
}

// addCertificates makes the guest trust the gate's certificate authority. A failure does not stop the start, because
// the sandbox's disk may be full, or its users may have locked the files.
func (s *starter) addCertificates(g *guest) {
	certificates := s.opts.Gate.Authorities()
	if len(certificates) == 0 {
		return
	}
	if err := callNoResult(g, channel.AddCertificates, certificates); err != nil {
		s.pool.cfg.Log.Debug("a guest did not take its authority", "id", s.opts.ID, "error", err)
	}
}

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

// start gives the machine a guest: the one that was saved, one on its disk, or a new one. If
// it fails, what was saved is as it was. It needs m.mu.
func (m *Machine) start(boot, sameLife bool) error {
	saved, err := m.manifest()
	if err != nil {
		return err
	} else if !boot && (saved == nil || saved.Seed == "") {
		return errNoProcesses
	} else if err := m.opts.Starting(); err != nil {
		return err
	}
	var g *guest
	var unresumed string
	resumed := false
	missing := m.tree.Whole()
	switch {
	case saved == nil:
		g, err = m.startNew()
	case saved.Kernel && !m.pool.driver.Traits().Kernel:
		return sandbox.Unplaceable.Errorf("the sandbox's disk was written by a guest kernel, and gVisor cannot use that safely; move it to a node with Firecracker or QEMU")
	case saved.Seed != "":
		if g, unresumed, err = m.resume(saved); g != nil || err != nil {
			missing, resumed = m.tree.Unseen(), true
			break
		}
		fallthrough
	default:
		if g, err = m.startOnDisk(saved); saved.Exact {
			missing = m.tree.Unseen()
		}
	}
	if err != nil {
		return m.cannotStart(err)
	}
	m.claim(g)
	if err := m.ready(g, saved, missing, sameLife); err != nil {
		g.discard()
		return m.cannotStart(err)
	} else if unresumed != "" {
		m.lose("the sandbox booted from its disk, without its processes, because " + unresumed)
	} else if saved != nil && saved.Notice != "" {
		m.notice.Store(&saved.Notice)
	}
	if m.attach(g, sameLife); !resumed && !g.seed.Hot {
		m.startApplication(g)
	}
	return nil
}

func (m *Machine) cannotStart(err error) error {
	if public, ok := errors.AsType[*sandbox.Error](err); ok && public.Code != sandbox.GuestFailed {
		return public
	}
	m.pool.cfg.Log.Error("a VM did not start", "id", m.opts.ID, "error", err)
	return sandbox.GuestFailed.Errorf(`the sandbox's VM did not start, and the node's log says why. Try again, restore a snapshot, or restart it, if need be with {"resetSystem": true}`)
}

// ready brings a guest's workspace up to date, and only then lets its processes go on. By
// then the cluster knows that its memory has been used, so no crash can run them twice.
func (m *Machine) ready(g *guest, saved *manifest, missing sandbox.Pieces, sameLife bool) (err error) {
	err = errors.Join(m.pool.noteUsed(g.seed), m.furnish(g, saved == nil), g.push(channel.Scope{}, missing))
	if err == nil && saved == nil && m.opts.Template != nil {
		err = m.keepFurniture(g)
	}
	if errors.Is(err, sandbox.DiskFull) {
		return sandbox.DiskFull.Errorf("the workspace does not fit on the sandbox's disk of %d GiB; delete files, or give it a larger size and restart it", g.spec.DiskGB)
	} else if err == nil && saved != nil && saved.Seed != "" {
		if err = m.dropMemory(*saved); err == nil {
			defer func() {
				if err != nil {
					m.lose("the sandbox's processes were lost as it woke")
				}
			}()
			err = m.tree.Commit(g.ctx)
		}
	}
	if err != nil {
		return err
	}
	if m.trust(g); m.opts.Spec().AtHome() {
		if err := tell(g, channel.ShareHome, channel.Nothing{}); err != nil {
			return err
		}
	}
	return tell(g, channel.Thaw, !sameLife)
}

func (m *Machine) startNew() (*guest, error) {
	if t := m.opts.Template; t != nil {
		k := m.kindOf(t)
		g, err := m.pool.take(m.opts.Owned, k)
		if errors.Is(err, errNowhere) && k.hot != "" { // its seed is of another format's root
			k.hot = ""
			return m.pool.take(m.opts.Owned, k)
		}
		return g, err
	}
	spec := m.opts.Spec()
	id := m.pool.images[spec.Template]
	if id == "" {
		return nil, sandbox.Unplaceable.Errorf(`the node has no template %q; build it with "sandbar setup"`, spec.Template)
	}
	k := kind{image: id, size: spec.Size}
	if _, has := m.pool.cfg.Preloaded[spec.Template]; has {
		k.preloaded = spec.Template
	}
	return m.pool.take(m.opts.Owned, k)
}

// directory returns one with some of a machine's files: the one that it left here, or else a
// new one. Bases name what each was saved as a difference from.
func (m *Machine) directory(saved *manifest, bases map[string]string) (dir string, err error) {
	if dir = m.pool.cache.take(saved.Save, m.opts.ID); dir != "" {
		return dir, nil
	} else if dir, err = m.pool.newDir(); err != nil {
		return "", err
	}
	for name, base := range bases {
		if err := sparse.Write(filepath.Join(dir, name), base, m.tree.MachineFile(name)); err != nil {
			os.RemoveAll(dir)
			return "", err
		}
	}
	return dir, nil
}

// resume says why not if the memory can never be restored here.
func (m *Machine) resume(saved *manifest) (_ *guest, whyNot string, _ error) {
	if here := m.pool.driver.Traits().Key; saved.Key != here {
		return nil, fmt.Sprintf("its memory was saved under %q and this node has %q", saved.Key, here), nil
	}
	s, err := m.pool.seedByID(m.opts.Owned, scopeOf(m.opts.Template), saved.Seed)
	if errors.Is(err, errNowhere) {
		return nil, "the seed or the image that its memory depends on was lost with another node", nil
	} else if err != nil {
		return nil, "", err
	}
	bases := map[string]string{vmm.Disk: "", vmm.State: ""}
	if s.memory() != "" {
		bases[vmm.Memory] = s.memory()
	}
	dir, err := m.directory(saved, bases)
	if err != nil {
		return nil, "", err
	}
	g, err := m.pool.launch(m.opts.Owned, s, saved.Size, vmm.Spec{Dir: dir, From: dir})
	if err != nil {
		os.RemoveAll(dir)
	}
	return g, "", err
}

func (m *Machine) startOnDisk(saved *manifest) (*guest, error) {
	spec := m.opts.Spec()
	k := kind{image: saved.Image, size: spec.Size, diskGB: saved.DiskGB}
	if t := m.opts.Template; t != nil {
		k.scope, k.image = scopeOf(t), imageOf(t)
	} else if _, err := m.pool.root(m.opts.Owned, "", k.image); errors.Is(err, errNowhere) && m.pool.images[spec.Template] != "" {
		k.image = m.pool.images[spec.Template]
		m.notice.Store(new("the sandbox's image was lost with another node, so it has this node's build of its template"))
	} else if err != nil {
		return nil, err
	}
	dir, err := m.directory(saved, map[string]string{vmm.Disk: ""})
	if err != nil {
		return nil, err
	}
	os.Remove(filepath.Join(dir, vmm.Memory))
	g, err := m.pool.mount(m.opts.Owned, k, dir, saved.Exact)
	if err != nil {
		os.RemoveAll(dir)
	}
	return g, err
}

// Package fileview is the way to an awake sandbox's files, for the file API and for isolates.
//
// There is one copy of them, the tree, and every read of the workspace goes straight to it. Who may
// change the tree depends on the sandbox's VM:
//
//   - Without a VM, a request changes the tree itself.
//   - A running VM has caches of the tree, and programs that watch it. So its agent makes each change.
//   - A VM that sleeps with its memory has those caches too. It is woken for the first change.
//
// A path outside the workspace is the VM's alone, since the tree has only what differs from its image.
package fileview

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage"
	"github.com/sandbar-edge/sandbar/vms"
)

// Files gives access to the files of one awake sandbox.
type Files struct {
	// Tree must have been opened with Relay.
	Tree    *storage.Workspace
	Machine *vms.Machine
	// Temporary opens an empty workspace that is never committed.
	Temporary func() *storage.Workspace

	// delivering is held while a guest puts an upload in place, which takes it several steps. Every other
	// operation shares it, so none sees half of an upload or comes between one and its precondition.
	delivering sync.RWMutex
}

// Relay is the tree's sandbox.Relay.
func (f *Files) Relay(change func(sandbox.Placer) error) error {
	guest, release := f.Machine.Files()
	defer release()
	if guest == nil {
		if err := f.Machine.MayChangeTree(); err != nil {
			return err
		}
		return change(nil)
	}
	f.delivering.Lock()
	defer f.delivering.Unlock()
	if err := guest.Flush(); err != nil {
		return err
	}
	return change(guest.Place)
}

// Workspace returns the files for one request, whose paths stay in the workspace. Ctx bounds its waits for the VM.
func (f *Files) Workspace(ctx context.Context) sandbox.Workspace { return &view{files: f, ctx: ctx} }

// Anywhere is Workspace, but a path that leads outside goes on in the VM. If none is running, one is started
// for that, provided that canBoot agrees.
func (f *Files) Anywhere(ctx context.Context, canBoot func() bool) sandbox.Workspace {
	return &view{files: f, ctx: ctx, canBoot: canBoot}
}

// Flush returns once the tree has all that the VM's processes have written.
func (f *Files) Flush() error {
	guest, release := f.Machine.Files()
	defer release()
	if guest == nil {
		return nil
	}
	return guest.FlushMapped()
}

// A view is one request's use of the files.
type view struct {
	files *Files
	ctx   context.Context
	// canBoot is nil if paths must stay in the workspace.
	canBoot func() bool
	// flushed says that the tree has what the VM wrote before the request. The VM's later writes reach the tree within
	// milliseconds, without a flush.
	flushed atomic.Bool
	// woken says that the request has already dealt with any VM that sleeps with its memory.
	woken atomic.Bool
}

// hold returns the guest's files, or nil if there is no guest. Until release, no guest starts or stops, and
// no upload is put in place. Release may be called again.
func (v *view) hold() (guest *vms.GuestFiles, release func()) {
	guest, releaseGuest := v.files.Machine.Files()
	if guest != nil {
		guest.Anywhere = v.canBoot != nil
	}
	v.files.delivering.RLock()
	return guest, sync.OnceFunc(func() {
		v.files.delivering.RUnlock()
		releaseGuest()
	})
}

// holdTree is hold, for a request that reads the tree.
func (v *view) holdTree() (release func(), _ error) {
	guest, release := v.hold()
	if guest != nil && !v.flushed.Load() {
		if err := guest.FlushMapped(); err != nil {
			release()
			return nil, err
		}
	}
	v.flushed.Store(true)
	return release, nil
}

// leadsOutside reports whether an operation on the tree has failed for a path that the VM can follow.
func (v *view) leadsOutside(err error) bool {
	return v.canBoot != nil && errors.Is(err, sandbox.OutsideWorkspace) && (v.files.Machine.Running() || v.canBoot())
}

// inGuest calls use with the guest's files, and starts a guest if there is none.
func (v *view) inGuest(use func(*vms.GuestFiles) error) error {
	if err := v.files.Machine.Boot(v.ctx); err != nil {
		return err
	}
	guest, release := v.hold()
	defer release()
	if guest == nil {
		return sandbox.Interrupted.Errorf("the sandbox's VM was stopped")
	}
	return use(guest)
}

func (v *view) read(op func(sandbox.FileOps) error) error {
	release, err := v.holdTree()
	if err != nil {
		return err
	}
	err = op(v.files.Tree)
	release()
	if !v.leadsOutside(err) {
		return err
	}
	return v.inGuest(func(guest *vms.GuestFiles) error { return op(guest) })
}

// write returns once the tree has the change, so that a guest's crash cannot lose it unnoticed.
func (v *view) write(op func(sandbox.FileOps) error) error {
	if err := v.wake(); err != nil {
		return err
	}
	throughGuest := func(guest *vms.GuestFiles) error {
		if err := op(guest); err != nil {
			return err
		}
		return guest.Flush()
	}
	guest, release := v.hold()
	defer release()
	if guest != nil {
		return throughGuest(guest)
	}
	err := v.files.Machine.MayChangeTree()
	if err == nil {
		err = op(v.files.Tree)
	}
	release()
	if !v.leadsOutside(err) {
		return err
	}
	return v.inGuest(throughGuest)
}

// wake wakes a VM that sleeps with its memory. If this node can never do that, or has no disk space for it,
// the files matter more. The change is then made without the VM, whose next start reports the loss of its processes.
func (v *view) wake() error {
	machine := v.files.Machine
	if v.woken.Load() || machine.Running() {
		return nil
	}
	var err error
	if machine.Suspended() {
		err = machine.Wake(v.ctx)
	}
	canMove := v.canBoot != nil && errors.Is(err, sandbox.Unplaceable) && v.canBoot()
	if isPermanent(err) && !canMove {
		err = nil
	}
	v.woken.Store(err == nil)
	return err
}

// isPermanent reports whether another attempt to wake the VM on this node would fail in the same way.
func isPermanent(err error) bool {
	return errors.Is(err, sandbox.Unplaceable) || errors.Is(err, sandbox.TierRequired) ||
		errors.Is(err, sandbox.DiskFull) || errors.Is(err, sandbox.GuestFailed)
}

// Version returns the tree's version.
func (v *view) Version() uint64                  { return v.files.Tree.Version() }
func (v *view) Commit(ctx context.Context) error { return v.files.Tree.Commit(ctx) }

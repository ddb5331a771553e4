package workspace

import (
	"cmp"
	"crypto/rand"
	"errors"
	"path"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/internal/volume"
	"github.com/sandbar-edge/sandbar/storage/internal/tree"
)

// While a guest runs, only the guest may change the tree. Otherwise its caches would be wrong, and its programs would
// not be notified. So the node stages an upload or a copy under a new name in the guest's root directory, which copies
// no data, and the guest's agent moves it into place.

// An insertion puts one saved entry at a path, or merges the entry with the directory there. It returns the path and
// the entry.
type insertion func(*txn) (resolvedPath, tree.Entry, error)

// insert carries out an insertion, through the guest if one is running.
func (w *Workspace) insert(change insertion) error {
	directly := func() error {
		return w.update(func(t *txn) error {
			_, _, err := change(t)
			return err
		})
	}
	if w.opts.Relay == nil {
		return directly()
	}
	return w.opts.Relay(func(place sandbox.Placer) error {
		if place == nil {
			return directly()
		}
		return w.insertThroughGuest(change, place)
	})
}

// insertThroughGuest checks an insertion on a copy of the tree, and then has the guest carry it out.
func (w *Workspace) insertThroughGuest(change insertion, place sandbox.Placer) error {
	return w.withPinnedCopy(func(t *txn) error {
		was := t.Root
		to, e, err := change(t)
		if err != nil {
			return err
		}
		if err := w.opts.Quota().check(usage(was), usage(t.Root)); err != nil {
			return err
		}
		inGuest := path.Join(cmp.Or(w.top, sandbox.Root), path.Join(to.names...))
		return cmp.Or(w.parent, w).placeStaged(e, inGuest, place)
	})
}

// placeStaged has the guest move a saved entry to a path. Commits wait meanwhile, so that none contains half of the
// move. If the guest ends half way, the workspace closes, and every waiting commit fails.
func (w *Workspace) placeStaged(e tree.Entry, to string, place sandbox.Placer) error {
	w.committing <- struct{}{}
	defer func() { <-w.committing }()
	var staged string
	err := w.update(func(t *txn) (err error) {
		was := t.Root
		if staged, err = t.stage(e); err != nil {
			return err
		}
		if w.disk().check(diskUsage(was), diskUsage(t.Root)) != nil {
			return sandbox.DiskFull.Errorf("%v", volume.DiskFull)
		}
		return nil
	})
	if err == nil {
		err = place(staged, to)
	}
	if errors.Is(err, sandbox.ErrGuestGone) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.fail(errUploadCut)
		return errUploadCut
	}
	return err
}

var errUploadCut = sandbox.Interrupted.Errorf(
	"the sandbox's VM stopped during an upload, so its files are as they were last committed; try again")

// stage puts a saved entry under a new name in the guest's root directory, and returns the guest's path for it.
func (t *txn) stage(e tree.Entry) (string, error) {
	name := volume.IncomingPrefix + rand.Text()
	at, _, err := t.locate(name)
	if err != nil {
		return "", err
	}
	t.c.Hold(e.Ref())
	t.silent = true
	return "/" + name, t.graft(at, &e, 0)
}

// Beside returns an empty workspace that stands for the guest's directory top, which is outside this workspace.
// Whatever is uploaded to the new workspace goes to the guest, through relay. It is never committed.
func (w *Workspace) Beside(top string, relay sandbox.Relay) (beside *Workspace, _ error) {
	err := w.read(func(t *txn) (err error) {
		options := Options{Quota: w.opts.Quota, Owner: w.opts.Owner, Relay: relay}
		beside, err = Open(t.c.Another(), sandbox.Hash{}, options)
		return err
	})
	if err != nil {
		return nil, err
	}
	beside.parent = w
	beside.top = top
	return beside, nil
}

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

// While a guest runs, it alone changes the tree, or its caches would be wrong and its programs would
// hear of nothing. So the node stages an upload or a copy under a new name at the top of the guest's
// root, which takes no copying, and the guest's agent moves it into place.

// An arrival checks and makes a change that puts one saved entry at a spot, or merges it with the directory there.
type arrival func(*txn) (spot, tree.Entry, error)

// arrive carries an arrival out, through the guest if there is one.
func (w *Workspace) arrive(change arrival) error {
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
		return w.deliver(change, place)
	})
}

// deliver tries an arrival on a copy of the tree, and then has the guest carry it out.
func (w *Workspace) deliver(change arrival, place sandbox.Placer) error {
	return w.aside(func(t *txn) error {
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

// placeStaged has the guest put a saved entry at one of its paths. No commit has only part of that. If the
// guest ends half way, the workspace therefore closes, and all who wait for a commit hear that it has failed.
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

// stage returns the guest's path for a saved entry.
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

// Beside returns an empty workspace that stands for a directory of the guest, outside this one. What
// is uploaded to it goes to the guest, through relay. It is never committed.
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

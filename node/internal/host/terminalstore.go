package host

import (
	"cmp"
	"time"

	"github.com/sandbar-edge/sandbar/pty"
	"github.com/sandbar-edge/sandbar/storage"
)

// This file saves an awake sandbox's terminal sessions and recordings into its files.

// recordEvery is how much of a recording a crash may lose.
const recordEvery = 5 * time.Second

func (h *Host) flushRecordings() {
	var due []func()
	for _, s := range h.observeRunning() {
		if s.Terminals.opened.Load() && h.Registry.Lease.Valid() {
			due = append(due, s.Terminals.flushRecordings)
		}
	}
	h.awaitUpTo(recordEvery, due)
}

func (t *Terminals) flushRecordings() { t.s.warnUnsaved("recordings", t.set.Flush(t.s.tree.Journal())) }

// DeleteRecording deletes a recording for good.
func (t *Terminals) DeleteRecording(id string) error {
	if err := t.open(); err != nil {
		return err
	}
	t.flushRecordings()
	return cmp.Or(pty.DeleteRecording(t.s.tree.Journal(), id), t.s.Durability.commit())
}

func (t *Terminals) load() error {
	return t.set.load(func(read func(*storage.Workspace) error) error { return read(t.s.tree) })
}

// open loads the sessions, and removes their saved copy from the files. It must come before anything that changes the
// sandbox's terminals or processes. Otherwise a crash would bring back sessions that are behind what viewers have seen.
func (t *Terminals) open() error {
	if t.opened.Load() {
		return nil
	}
	t.opening.Lock()
	defer t.opening.Unlock()
	if err := t.load(); err != nil || t.opened.Load() {
		return err
	}
	removed, err := pty.Unsave(t.s.tree)
	if err == nil && removed {
		err = t.s.Durability.commit()
	}
	t.opened.Store(err == nil)
	return err
}

// reloadAfterRollback replaces the sessions with those of the snapshot that the files have been rolled back to.
func (t *Terminals) reloadAfterRollback() {
	loadErr := t.set.Load(t.s.tree, true)
	_, removeErr := pty.Unsave(t.s.tree)
	if err := cmp.Or(loadErr, removeErr); err != nil {
		t.s.Host.Log.Warn("a snapshot's terminals could not be restored", "id", t.s.Record().ID, "error", err)
	}
}

// close saves what has changed, once the VM has stopped. A failure does not keep the sandbox from sleeping.
func (t *Terminals) close(order stopOrder) {
	s := t.s
	if order.deletes || s.owned.Context().Err() != nil {
		return
	}
	if t.opened.Load() {
		if !s.Machine.Suspended() {
			t.reportLostProcesses(cmp.Or(s.Machine.Notice(), order.why))
		}
		t.flushRecordings()
		s.warnUnsaved("terminals", t.set.Save(s.tree, false))
	}
	if t.set.Activity.Unsaved() && !order.hurried && s.keepsCodeText() {
		err := t.load()
		if err == nil {
			err = t.set.Activity.Save(s.tree.Journal())
		}
		s.warnUnsaved("activity", err)
	}
}

// keepsCodeText reports whether the namespace lets the node store what code was run, and what that code showed.
func (s *Awake) keepsCodeText() bool {
	return s.Host.Registry.Policies.Get(s.Record().Namespace).AuditCode == "text"
}

package host

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/node/internal/usage"
	"github.com/sandbar-edge/sandbar/placement"
	"github.com/sandbar-edge/sandbar/pty"
	"github.com/sandbar-edge/sandbar/storage"
)

var (
	errNeedsWaking = errors.New("the request needs its sandbox awake")
	// errRevoked has each node that follows a terminal ask again, and so learn of a revocation.
	errRevoked = sandbox.Interrupted.Errorf("the sandbox's tickets were revoked")
)

// desks are kept apart from sessions, since a viewer neither wakes a sandbox nor keeps it awake.
type desks struct {
	mu   sync.Mutex
	held map[tenure]*desk
}

// A tenure is one stretch of this node's owning a sandbox, in which nobody else changes its files.
type tenure struct {
	id    string
	epoch uint64
}

// A desk is read from its sandbox's files when it is first needed, which for most is when they sleep.
type desk struct {
	pty.Desk
	all    *desks
	tenure tenure
	users  int // guarded by all.mu

	loading sync.Mutex
	loaded  bool
}

func (h *Host) holdDesk(record *placement.Record) *desk {
	all := &h.desks
	now := tenure{record.ID, record.Epoch}
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.held == nil {
		all.held = map[tenure]*desk{}
	}
	if all.held[now] == nil {
		d := &desk{all: all, tenure: now}
		tenant := tenantOf(record)
		d.Log, all.held[now] = h.Log, d
		d.Run = func(ctx context.Context, run sandbox.Run) (sandbox.Result, error) {
			result, err := h.Isolates.RunOnce(ctx, tenant, isolates.Job{Run: run, Files: func() sandbox.Workspace {
				return storage.Scratch()
			}})
			h.Spent(tenant.Namespace, now.id, usage.Totals{CPUMs: max(result.Usage.CPUMs, 0)})
			return result, err
		}
	}
	all.held[now].users++
	return all.held[now]
}

func (d *desk) release() {
	d.all.mu.Lock()
	defer d.all.mu.Unlock()
	d.users--
	if d.users == 0 {
		delete(d.all.held, d.tenure)
	}
}

func (d *desk) load(with func(use func(*storage.Workspace) error) error) error {
	d.loading.Lock()
	defer d.loading.Unlock()
	if d.loaded {
		return nil
	}
	err := with(func(tree *storage.Workspace) error {
		if err := d.Load(tree, false); err != nil {
			return err
		}
		return d.Activity.Load(tree.Journal())
	})
	d.loaded = err == nil
	return err
}

// peek calls use with a sandbox's files, which it must not change, and wakes nothing.
func (h *Host) peek(ctx context.Context, key sandbox.Key, use func(*storage.Workspace) error) error {
	if s := h.session(key); s != nil {
		if err := use(s.tree); !errors.Is(err, sandbox.Interrupted) || s.ctx.Err() == nil {
			return err
		}
		return errHandedOver // it is stopping, and the next try will find it asleep
	}
	owned, err := h.Registry.Own(ctx, key)
	if err != nil {
		return err
	}
	tree, err := h.Storage.Workspace(headOf(owned.Record()), nil, storage.Options{})
	if err != nil {
		return err
	}
	defer tree.Close()
	return use(tree)
}

func passOf(record *placement.Record) sandbox.Pass {
	return sandbox.Pass{SandboxID: record.ID, Ticket: true, Revocations: record.Revocations}
}

// doAtDesk carries out what only looks at terminals.
func (h *Host) doAtDesk(ctx context.Context, r op.Request, emit op.Emit) error {
	owned, err := h.Registry.Own(ctx, r.Key)
	if err != nil {
		return err
	}
	record := owned.Record()
	if err := r.Pass.Check(passOf(record)); err != nil {
		return err
	}
	if r.Kind == op.Recordings || r.Kind == op.Recording {
		return h.readRecordings(ctx, r, emit)
	}
	d := h.holdDesk(record)
	defer d.release()
	if err := d.load(func(use func(*storage.Workspace) error) error { return h.peek(ctx, r.Key, use) }); err != nil {
		return err
	}
	switch r.Kind {
	case op.Terminals:
		list := []sandbox.Terminal{}
		for _, t := range d.Sessions() {
			list = append(list, t.Describe())
		}
		return emit(op.Event{Terminals: list})
	case op.Follow:
		return h.linger(ctx, record, &watcher{}, func(ctx context.Context, now *placement.Record) error {
			if err := emit(op.Event{Started: true, Pass: passOf(now)}); err != nil {
				return err
			}
			return d.Follow(ctx, r.Terminal.Session, *r.Terminal.From, func(frame sandbox.Frame) error {
				for !h.Registry.Valid() { // output is an answer too
					if !sandbox.Pause(ctx, 50*time.Millisecond) {
						return context.Cause(ctx)
					}
				}
				return emit(op.Event{Frames: []sandbox.Frame{frame}})
			})
		})
	case op.Attach:
		if t, _ := d.Session(r.Terminal.Session, ""); t == nil || t.Running() {
			return errNeedsWaking
		}
	}
	return d.emitFrames(ctx, r, record, emit)
}

func (d *desk) emitFrames(ctx context.Context, r op.Request, record *placement.Record, emit op.Emit) error {
	if id := r.Terminal.ID; id != "" {
		if _, err := d.Session(r.Terminal.Session, id); err != nil {
			return err
		}
	}
	frames, err := d.Frames(ctx, r.Terminal.Session, r.Terminal.From)
	if err != nil {
		return err
	}
	return emit(op.Event{Frames: frames, Pass: passOf(record)})
}

func (h *Host) readRecordings(ctx context.Context, r op.Request, emit op.Emit) error {
	if s := h.session(r.Key); s != nil {
		s.flushRecordings()
	}
	return h.peek(ctx, r.Key, func(tree *storage.Workspace) error {
		if r.Kind == op.Recordings {
			list, err := pty.Recordings(tree.Journal())
			if err != nil {
				return err
			}
			return emit(op.Event{Recordings: list})
		}
		f, err := pty.OpenRecording(tree.Journal(), r.Name)
		if err != nil {
			return err
		}
		defer f.Close()
		if err = emit(op.Event{File: &op.File{Info: f.Info(), ETag: f.ETag(), Length: f.Info().Size}}); err == nil {
			_, err = io.Copy(emit, sandbox.Whole(f))
		}
		return err
	})
}

// recordEvery is how much of a recording a crash may lose.
const recordEvery = 5 * time.Second

func (h *Host) record() {
	var due []func()
	for _, a := range h.awake() {
		if a.opened.Load() && h.Registry.Valid() {
			due = append(due, a.flushRecordings)
		}
	}
	h.awaitUpTo(recordEvery, due)
}

func (s *session) flushRecordings() { s.warn("recordings", s.desk.Flush(s.tree.Journal())) }

func (s *session) warn(what string, err error) {
	if err != nil && s.owned.Context().Err() == nil && !errors.Is(err, sandbox.Interrupted) {
		s.h.Log.Warn("a sandbox's "+what+" could not be saved", "id", s.record().ID, "error", err)
	}
}

func (s *session) loadDesk() error {
	return s.desk.load(func(use func(*storage.Workspace) error) error { return use(s.tree) })
}

// openDesk comes before anything that changes the sandbox's terminals or its processes.
func (s *session) openDesk() error {
	if s.opened.Load() {
		return nil
	}
	s.opening.Lock()
	defer s.opening.Unlock()
	err := s.loadDesk()
	unsaved := false
	if err == nil && !s.opened.Load() {
		unsaved, err = pty.Unsave(s.tree)
	}
	if err == nil && unsaved { // or a crash would bring back sessions that are behind their viewers
		err = s.commit()
	}
	if err == nil {
		s.opened.Store(true)
	}
	return err
}

// rollBackDesk follows a rollback of the tree.
func (s *session) rollBackDesk() {
	loading := s.desk.Load(s.tree, true)
	_, unsaving := pty.Unsave(s.tree)
	if err := cmp.Or(loading, unsaving); err != nil {
		s.h.Log.Warn("a snapshot's terminals could not be restored", "id", s.record().ID, "error", err)
	}
}

// closeDesk saves what has changed, once the guest has stopped. A failure does not keep the
// sandbox from sleeping.
func (s *session) closeDesk(how halt) {
	if how.deletes || s.owned.Context().Err() != nil {
		return
	}
	if s.opened.Load() {
		if !s.machine.Suspended() {
			s.loseProcesses(cmp.Or(s.machine.Notice(), how.why))
		}
		s.flushRecordings()
		s.warn("terminals", s.desk.Save(s.tree, false))
	}
	if history := &s.desk.Activity; history.Unsaved() && !how.hurried &&
		s.h.Registry.Policy(s.record().Namespace).AuditCode == "text" {
		err := s.loadDesk()
		if err == nil {
			err = history.Save(s.tree.Journal())
		}
		s.warn("activity", err)
	}
}

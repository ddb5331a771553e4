package host

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement"
	"github.com/sandbar-edge/sandbar/storage"
)

// A session is one stretch of a sandbox's being awake.
type session struct {
	h     *Host
	fence placement.Fence
	files *storage.Workspace
	// ctx ends with the session, or with ownership.
	ctx    context.Context
	cancel context.CancelCauseFunc

	// turn is the queue of runs. Whoever has put a token in it may use variables.
	turn      chan struct{}
	variables atomic.Pointer[variables]
	// runs is shared by each run in progress, so that the end can wait for them.
	runs    sync.RWMutex
	running atomic.Int32

	// The host's mutex guards the rest.
	requests int
	lastUsed time.Time
	quiet    chan struct{} // if set, closed when no request is left
	life     *life
}

func (h *Host) wake(key sandbox.Key, create bool) (*session, error) {
	record, err := h.record(key)
	created := false
	if err != nil && create {
		record, created, err = h.Registry.Create(key, sandbox.Spec{}, true)
	}
	if err != nil {
		return nil, err
	}
	owning, err := h.Registry.Own(record)
	if err != nil {
		return nil, err
	}
	s := &session{h: h, fence: record.Fence(), turn: make(chan struct{}, 1), lastUsed: time.Now()}
	sequence := record.Head.Sequence
	s.files, err = h.Storage.Workspace(record.Store, record.Head.Root, storage.Options{
		Quota: func() storage.Quota {
			policy := h.Registry.Policy(key.Namespace)
			return storage.Quota{Bytes: policy.WorkspaceMB << 20, Entries: policy.WorkspaceFiles}
		},
		Publish: func(root sandbox.Hash) error {
			sequence++
			return h.Registry.Commit(s.fence, placement.Head{Sequence: sequence, Root: root})
		},
		Changed: func(change sandbox.Change) { h.watchers.send(s.fence.ID, change) },
		Failed: func(err error) {
			h.Log.Error("a commit failed; the sandbox returns to its last", "id", s.fence.ID, "error", err)
			h.halt(context.Background(), key, halt{why: "its files could not be saved", only: func(now *session) bool { return now == s }})
		},
	})
	if err != nil {
		return nil, err
	}
	if !record.Awake {
		_, err = h.Registry.Wake(s.fence)
	} else if !created { // its last sleep was never recorded
		_, err = h.Registry.Reset(s.fence)
	}
	if err != nil {
		s.files.Close()
		return nil, err
	}
	s.ctx, s.cancel = context.WithCancelCause(owning)
	s.life = newLife(s.ctx)
	close(s.life.ready)
	return s, nil
}

// end cancels the runs, commits the files and drops the variables.
func (s *session) end(why string, recordSleep bool) error {
	s.cancel(sandbox.Interrupted.Errorf("%s", why))
	s.runs.Lock()
	defer s.runs.Unlock()
	held := s.variables.Swap(nil)
	if held != nil {
		held.isolate.Close()
	}
	err := s.files.Close()
	if !recordSleep {
		return err
	}
	s.h.mu.Lock()
	lastUsed := s.lastUsed
	s.h.mu.Unlock()
	_, sleepErr := s.h.Registry.Sleep(s.fence, held != nil, lastUsed)
	return errors.Join(err, sleepErr)
}

// awakeReason needs the host's mutex.
func (s *session) awakeReason() string {
	switch {
	case s.running.Load() > 0:
		return "run"
	case s.requests > 0:
		return "request"
	}
	return "idle"
}

// record returns the sandbox's record, or an empty one once it is deleted.
func (s *session) record() *placement.Record {
	if record := s.h.Registry.Record(s.fence.Key); record != nil && record.ID == s.fence.ID {
		return record
	}
	return &placement.Record{}
}

// confirm waits for what has been written or seen to be durable, if the spec asks
// for that. It outlasts a caller who has left, so that the outcome is known.
func (s *session) confirm() error {
	if s.record().Spec.Durability == "relaxed" {
		return nil
	}
	return s.files.Commit(context.Background())
}

// within returns a context that also ends with another.
func within(ctx, other context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	if other.Err() != nil {
		cancel(context.Cause(other))
	}
	unhook := context.AfterFunc(other, func() { cancel(context.Cause(other)) })
	return ctx, func() { unhook(); cancel(nil) }
}

package host

import (
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbar-edge/sandbar/internal/egress"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/files"
	"github.com/sandbar-edge/sandbar/placement"
	"github.com/sandbar-edge/sandbar/storage"
	"github.com/sandbar-edge/sandbar/vms"
)

// A session is one stretch of a sandbox's being awake.
type session struct {
	h     *Host
	owned *placement.Owned
	// tree is its files in chunks. The way to them is through files, since its machine may be using them.
	tree    *storage.Workspace
	files   *files.Files
	machine *vms.Machine
	client  *egress.Client
	roused  sync.Once
	// outslept is the sleepAt that had already passed when it woke, if any.
	outslept sandbox.Moment
	terminals
	// ctx ends with the session, or with ownership.
	ctx    context.Context
	cancel context.CancelCauseFunc
	unhook func() bool
	// handover says that it ended for the sandbox to go elsewhere.
	handover atomic.Bool

	// kitTurn has a token while kits are being applied.
	kitTurn   chan struct{}
	variables atomic.Pointer[variables]
	contexts  contexts
	// runs is shared by each run in progress, so that the end can wait for them.
	runs               sync.RWMutex
	running, executing atomic.Int32
	// runMicroseconds is the processor time of its runs in isolates.
	runMicroseconds atomic.Int64
	// committed is the size of its workspace, as its namespace's total has it.
	committed    atomic.Int64
	meter        meter
	guestChanges paths

	// The host's mutex guards the rest.
	requests int
	lastUsed time.Time
	quiet    chan struct{} // if set, closed when no request is left
	life     *life
	// Each drain starts a round, and early counts the requests from before.
	round uint64
	early int
}

func (h *Host) wake(key sandbox.Key) (*session, error) {
	owned, err := h.Registry.Wake(key)
	if err != nil {
		return nil, err
	}
	record := owned.Record()
	template, err := h.templateOf(record)
	if err != nil {
		defer owned.Release()
		return nil, errors.Join(err, owned.Sleep(false, record.IdleSince))
	}
	s := &session{h: h, owned: owned, kitTurn: make(chan struct{}, 1), lastUsed: time.Now()}
	if record.Spec.SleepAt.Passed(s.lastUsed) {
		s.outslept = record.Spec.SleepAt
	}
	s.ctx, s.cancel = context.WithCancelCause(owned.Context())
	s.client = h.client(
		s.ctx,
		egress.Subject{
			Key:    key,
			ID:     record.ID,
			Family: familyOf(template, record.Store),
			Check:  owned.Check,
			Network: func() *sandbox.Network {
				return s.record().Spec.Network
			},
		},
	)
	s.machine = s.newMachine(template)
	s.meter.sampled = s.lastUsed
	s.meter.settled = s.lastUsed
	s.files = &files.Files{Machine: s.machine, Temporary: func() *storage.Workspace {
		// which is filled once
		return h.Storage.Temporary(key.Namespace, math.MaxInt64, storage.Options{Quota: s.quota})
	}}
	s.tree, err = h.Storage.Workspace(headOf(record), s.committer(), storage.Options{
		Quota: s.quota, Owner: new(template.FileOwner()), Relay: s.files.Relay, Changed: s.changed,
		Failed: func(err error) {
			if owned.Context().Err() == nil {
				h.Log.Error("a commit failed; the sandbox returns to its last", "id", record.ID, "error", err)
			}
			h.stopSession(s, "its files could not be saved")
		},
	})
	if err != nil {
		defer owned.Release()
		return nil, errors.Join(err, owned.Sleep(false, record.IdleSince))
	}
	s.files.Tree = s.tree
	s.machine.Use(s.tree)
	s.committed.Store(s.tree.Size())
	s.desk = h.holdDesk(record)
	s.life = newLife(s.ctx)
	close(s.life.ready)
	s.unhook = context.AfterFunc(owned.Context(), func() { h.stopSession(s, "the node lost the sandbox") })
	return s, nil
}

func headOf(record *placement.Record) storage.Head {
	return storage.Head{
		Namespace: record.Namespace,
		Store:     record.Store,
		Replicas:  record.Replicas,
		Root:      record.Head.Root,
	}
}

func (s *session) quota() storage.Quota {
	policy := s.h.Registry.Policy(s.record().Namespace)
	quota := storage.Quota{Bytes: policy.WorkspaceMB << 20, Entries: policy.WorkspaceFiles}
	if policy.MaxStoredMB > 0 {
		others := s.h.Registry.Stored(s.record().Namespace) - s.committed.Load()
		quota.Bytes = min(quota.Bytes, max(policy.MaxStoredMB<<20-others, 0))
	}
	return quota
}

func (s *session) changed(change sandbox.Change) { s.h.watchers.send(s.record().ID, change) }

// committer numbers a session's commits.
func (s *session) committer() func(sandbox.Hash, uint64) (sandbox.Replicas, bool, error) {
	sequence := s.record().Head.Sequence
	return func(root sandbox.Hash, version uint64) (sandbox.Replicas, bool, error) {
		size := s.tree.Size() // if it has changed since root, another commit follows
		replicas, committed, err := s.owned.Commit(sequence+1, root, size, version)
		if committed {
			s.committed.Store(size)
			sequence++
		} else if errors.Is(err, sandbox.StaleOwner) { // too late to ask another node
			err = sandbox.Interrupted.Errorf(
				"the node lost the sandbox before its files were saved, so nothing was changed; try again",
			)
		}
		return replicas, committed, err
	}
}

// stopSession halts a session that cannot go on, even if it has only just begun.
func (h *Host) stopSession(s *session, why string) {
	key := s.record().Key
	h.mu.Lock()
	if b := h.boxes[key]; b != nil && b.phase == starting {
		changed := b.changed
		h.mu.Unlock()
		<-changed
	} else {
		h.mu.Unlock()
	}
	h.halt(context.Background(), key, halt{why: why, handover: true, ruined: true, only: s.is})
}

func (s *session) is(other *session) bool { return s == other }

// end cancels the runs, commits the files, drops the variables and records the sleep.
func (s *session) end(how halt) error {
	s.unhook()
	s.handover.Store(how.handover)
	s.cancel(how.cause())
	s.sample()
	s.machine.Close(how.cause())
	s.settle(0)
	s.auditChanges()
	s.runs.Lock()
	defer s.runs.Unlock()
	held := s.variables.Swap(nil)
	if held != nil {
		held.close()
	}
	defer s.desk.release()
	s.closeDesk(how)
	err := s.tree.Close()
	if s.owned.Context().Err() != nil {
		s.h.watchers.end(s.record().ID, errHandedOver)
		return errHandedOver
	}
	if how.deletes {
		return nil
	}
	s.h.mu.Lock()
	lastUsed := s.lastUsed
	s.h.mu.Unlock()
	err = errors.Join(err, s.owned.Sleep(held != nil, lastUsed))
	if record := s.record(); !record.Owned() {
		s.h.watchers.end(record.ID, errHandedOver)
	}
	return err
}

// awakeReason needs the host's mutex.
func (s *session) awakeReason() string {
	switch {
	case s.running.Load() > 0:
		return "run"
	case s.executing.Load() > 0:
		return "exec"
	case s.requests > 0:
		return "request"
	case s.machine.KeepAwake():
		return "keepAwake"
	}
	return "idle"
}

func (s *session) record() *placement.Record { return s.owned.Record() }

package host

import (
	"context"
	"io"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/placement"
	"github.com/sandbar-edge/sandbar/storage"
)

// sleepGrace lets requests in progress finish before a sleep that was asked for.
const sleepGrace = 5 * time.Second

// Do carries out a request.
func (h *Host) Do(ctx context.Context, r op.Request, body io.Reader, emit op.Emit) error {
	switch r.Kind {
	case op.RunOnce:
		return h.runOnce(ctx, r, emit)
	case op.Create:
		record, created, err := h.Registry.Create(r.Key, r.Patch.Set, false)
		if err == nil && !created {
			err = h.touch(record)
		}
		if err != nil {
			return err
		}
		return emit(op.Event{Sandbox: h.Describe(record), Created: created})
	case op.Delete:
		return h.halt(ctx, r.Key, halt{why: "the sandbox was deleted", delete: true})
	case op.Run, op.WriteFile, op.Mkdir, op.Import:
		return h.doAwake(ctx, r, body, emit, true)
	}

	record, err := h.record(r.Key)
	if err != nil {
		return err
	}
	switch r.Kind {
	case op.Get:
	case op.Patch:
		h.touchAwake(r.Key)
		_, err = h.Registry.Patch(record.Fence(), r.Patch)
	case op.Sleep:
		err = h.halt(ctx, r.Key, halt{why: "the sandbox was put to sleep", grace: sleepGrace})
	case op.Watch:
		return h.watch(ctx, record, r.Path, emit)
	case op.Snapshots:
		list := []sandbox.Snapshot{}
		for _, saved := range record.Snapshots {
			list = append(list, saved.Snapshot)
		}
		return emit(op.Event{Snapshots: list})
	case op.DropSnapshot:
		h.touchAwake(r.Key)
		if _, err = h.Registry.DropSnapshot(record.Fence(), r.Name); err == nil {
			h.Storage.Forget(record.Store)
		}
		return err
	case op.Restart, op.Commit, op.Restore:
		err = h.doAwake(ctx, r, nil, emit, false)
	default:
		return h.doAwake(ctx, r, nil, emit, false)
	}
	if err == nil {
		record, err = h.record(r.Key)
	}
	if err != nil {
		return err
	}
	return emit(op.Event{Sandbox: h.Describe(record)})
}

func (h *Host) runOnce(ctx context.Context, r op.Request, emit op.Emit) error {
	if err := h.memory.admit(); err != nil {
		return err
	}
	return runWith(ctx, r, emit, func(ctx context.Context, job isolates.Job) (sandbox.Result, error) {
		job.Files = func() sandbox.Workspace { return storage.Scratch() }
		return h.Isolates.RunOnce(ctx, isolates.Tenant{Namespace: r.Key.Namespace}, job)
	})
}

func (h *Host) doAwake(ctx context.Context, r op.Request, body io.Reader, emit op.Emit, create bool) error {
	s, err := h.enter(ctx, r.Key, create)
	if err != nil {
		return err
	}
	defer h.leave(s)
	switch r.Kind {
	case op.Run:
		if s.variables.Load() == nil || r.Run.Fresh {
			if err := h.memory.admit(); err != nil {
				return err
			}
		}
		return runWith(ctx, r, emit, s.run)
	case op.Restart:
		return s.restart("the sandbox was restarted", nil)
	case op.Commit:
		return s.files.Commit(ctx)
	case op.Fork:
		return s.files.Checkpoint(ctx, func(root sandbox.Hash, _ int64) error {
			fork, err := h.Registry.Fork(s.fence, r.Name, root)
			if err != nil {
				return err
			}
			return emit(op.Event{Sandbox: h.Describe(fork), Created: true})
		})
	case op.Snapshot:
		return s.files.Checkpoint(ctx, func(root sandbox.Hash, bytes int64) error {
			snapshot, err := h.Registry.Snapshot(s.fence, r.Name, root, bytes)
			if err != nil {
				return err
			}
			return emit(op.Event{Snapshots: []sandbox.Snapshot{snapshot}})
		})
	case op.Restore:
		return s.restore(ctx, r.Name)
	}
	return s.doFiles(ctx, s.files, r, body, emit)
}

func snapshotRoot(record *placement.Record, id string) (sandbox.Hash, error) {
	for _, saved := range record.Snapshots {
		if saved.ID == id {
			return saved.Root, nil
		}
	}
	return sandbox.Hash{}, sandbox.NotFound.Errorf("sandbox %q has no snapshot %q", record.Name, id)
}

// restore rolls the files back. Variables and runs in progress end first, since
// they were made from the files that go.
func (s *session) restore(ctx context.Context, id string) error {
	root, err := snapshotRoot(s.record(), id)
	if err == nil {
		err = s.restart("a snapshot was restored", func() error {
			return s.files.Restore(root, func() error {
				_, err := snapshotRoot(s.record(), id)
				return err
			})
		})
	}
	if err != nil {
		return err
	}
	return s.files.Commit(ctx)
}

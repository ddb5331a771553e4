package host

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"github.com/sandbar-edge/sandbar/internal/egress"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/placement"
	"github.com/sandbar-edge/sandbar/pty"
)

// sleepGrace lets requests in progress finish before a sleep that was asked for.
const sleepGrace = 5 * time.Second

// Do carries out a request.
func (h *Host) Do(ctx context.Context, r op.Request, body io.Reader, emit op.Emit) error {
	switch {
	case r.Kind == op.RunOnce:
		return h.runOnce(ctx, r, body, emit)
	case r.Record != nil:
		return emit(op.Event{Sandbox: h.Describe(r.Record), Created: r.Created})
	case r.Kind == op.Delete:
		return h.delete(ctx, r)
	case r.Kind.AtDesk():
		if err := h.doAtDesk(ctx, r, emit); err != errNeedsWaking {
			return err
		}
		fallthrough
	case r.Kind.Wakes():
		if err := h.doAwake(ctx, r, body, emit); !errors.Is(err, errNoLinux) {
			return err
		}
		return h.toLinux(ctx, r.Key)
	}
	return h.doAsleep(ctx, r, emit)
}

// doAsleep carries out what needs no waking.
func (h *Host) doAsleep(ctx context.Context, r op.Request, emit op.Emit) error {
	owned, err := h.Registry.Own(ctx, r.Key)
	if err != nil {
		return err
	}
	record := owned.Record()
	switch r.Kind {
	case op.Get:
		record = owned.Described(ctx)
	case op.Create:
		if err = record.Agrees(r.Patch.Set); err == nil {
			err = h.touch(owned)
		}
	case op.Patch:
		h.touchAwake(r.Key)
		err = h.patiently(unknown, func() error {
			err := owned.Patch(r.Patch)
			if s := h.session(r.Key); s != nil && cmp.Or(r.Patch.Set.Network, r.Patch.Extend) != nil {
				s.client.Review()
			}
			return err
		})
		record = owned.Record()
	case op.Sleep:
		how := halt{why: "the sandbox was put to sleep", grace: sleepGrace}
		if r.AtOnce {
			how.grace = 0
		}
		err = h.patiently(unknown, func() error { return h.halt(ctx, r.Key, how) })
		if err == nil {
			record, err = h.Registry.Find(ctx, r.Key)
		}
	case op.Move:
		record, err = h.moveAsAsked(ctx, owned, r)
	case op.Watch:
		return h.watch(ctx, record, r.Path, emit)
	case op.KeepWatch:
		return h.keepWatch(record, r.Path, emit)
	case op.PollWatch:
		return h.pollWatch(record, r, emit)
	case op.Charts:
		return h.readCharts(ctx, r, emit)
	case op.Interrupt:
		if s := h.session(r.Key); s != nil {
			s.contexts.interrupt(r.Name)
		}
		return nil
	case op.Snapshots:
		list := []sandbox.Snapshot{}
		for _, saved := range record.Snapshots {
			list = append(list, saved.Snapshot)
		}
		return emit(op.Event{Snapshots: list})
	case op.Expose, op.Unexpose, op.Ports:
		return h.doPorts(owned, r, emit)
	case op.Metrics:
		return emit(op.Event{Metrics: h.metrics(r.Key)})
	case op.Ticket:
		return emit(op.Event{Pass: passOf(record)})
	case op.RevokeTickets:
		defer h.watchers.end(record.ID, errRevoked)
		return h.patiently(unknown, owned.RevokeTickets)
	case op.DropSnapshot:
		h.touchAwake(r.Key)
		return h.patiently(unknown, func() error { return owned.DropSnapshot(r.Name) })
	}
	if err != nil {
		return err
	} else if record == nil {
		return op.NotFound(r.Key)
	}
	return emit(op.Event{Sandbox: h.Describe(record)})
}

func (h *Host) delete(ctx context.Context, r op.Request) error {
	how := h.deletion("the sandbox was deleted")
	if remove := how.then; r.IfExpired {
		how.only = func(s *session) bool { return s == nil }
		how.then = func(owned *placement.Owned) error {
			if !owned.Record().Expired(time.Now()) {
				return errNotDue
			}
			err := remove(owned)
			h.report(owned.Record(), op.Delete, expiry(owned.Record().Spec), err)
			return err
		}
	} else {
		h.unstick(r.Key, how.cause())
	}
	if err := h.patiently(unknown, func() error { return h.halt(ctx, r.Key, how) }); err != errNotDue {
		return err
	}
	return nil
}

func (h *Host) moveAsAsked(ctx context.Context, owned *placement.Owned, r op.Request) (*placement.Record, error) {
	to, err := owned.Destination(r.Name, r.Region)
	if err != nil || to == h.Registry.Self().ID {
		return owned.Record(), err
	}
	var moved *placement.Record
	err = h.patiently(unknown, func() (err error) {
		moved, err = h.move(ctx, r.Key, to, nil)
		return err
	})
	if err != nil {
		return nil, err
	}
	return moved, nil
}

func (h *Host) doAwake(ctx context.Context, r op.Request, body io.Reader, emit op.Emit) error {
	if err := h.admitStranger(ctx, r); err != nil {
		return err
	} else if err := h.shed(ctx, r.Key); err != nil {
		return err
	}
	s, err := h.enter(ctx, r.Key)
	if err != nil {
		return err
	}
	defer s.leave()
	if err := s.owned.Check(ctx); err != nil {
		return err
	}
	if h.Registry.Policy(r.Key.Namespace).MaxStoredMB > 0 && !r.Kind.Reads() {
		h.Registry.RefreshStored(ctx, r.Key.Namespace)
	}
	answer := op.Event{}
	switch r.Kind {
	case op.Exec, op.Spawn, op.Processes, op.Process, op.Logs, op.Wait, op.Stdin, op.Signal, op.Resize, op.Contexts, op.DropContext, op.Dial, op.Wake:
		return s.doLinux(ctx, r, body, emit)
	case op.Attach, op.StartTerminal, op.KillTerminal, op.Type, op.DropRecording:
		return s.doTerminal(ctx, r, emit)
	case op.Unpack, op.Bake:
		return s.doTemplate(ctx, r, emit)
	case op.Turn:
		return s.holdTurn(ctx, emit)
	case op.Run:
		defer s.rouse()
		if s.variables.Load() == nil || r.Run.Fresh {
			if err := h.memory.admit(); err != nil {
				return err
			}
		}
		return h.runWith(ctx, r, body, s.checked(ctx, emit), func() *egress.Client { return s.client }, s.runShown)
	case op.Restart:
		if err = s.reboot("the sandbox was restarted", r.ResetSystem); err == nil {
			err = s.commit(s.machine.Workspace())
		}
	case op.Commit:
		err = cmp.Or(s.machine.Sync(true), s.commit(s.machine.Workspace()), s.owned.Check(ctx))
	case op.Restore:
		err = s.restore(r.Name)
	case op.Fork:
		err = s.checkpoint(func(root sandbox.Hash, bytes int64) error {
			fork, err := s.owned.Fork(r.Name, r.Patch, root, bytes)
			if err == nil {
				answer = op.Event{Sandbox: h.Describe(fork), Created: true}
			}
			return err
		})
	case op.Snapshot:
		err = s.checkpoint(func(root sandbox.Hash, bytes int64) error {
			snapshot, err := s.owned.Snapshot(r.Name, root, bytes)
			answer = op.Event{Snapshots: []sandbox.Snapshot{snapshot}}
			return err
		})
	default:
		defer s.rouse()
		return s.doFiles(ctx, s.reachable(ctx), r, body, emit)
	}
	if err != nil {
		return err
	} else if r.Kind != op.Fork && r.Kind != op.Snapshot {
		answer.Sandbox = h.Describe(s.owned.Described(ctx))
	}
	return emit(answer)
}

// checked holds back what a sandbox says while it may have another owner: output is an answer too.
func (s *session) checked(ctx context.Context, emit op.Emit) op.Emit {
	return func(e op.Event) error {
		if e.Output != nil || e.Log != nil || e.Data != nil || e.Processes != nil {
			if err := s.owned.Check(ctx); err != nil {
				return err
			}
		}
		return emit(e)
	}
}

// checkpoint keeps the head pinned until it is known what use made of it, even if the
// caller cannot wait that long.
func (s *session) checkpoint(use func(root sandbox.Hash, bytes int64) error) error {
	return s.h.patiently(unknown, func() error {
		if err := s.openDesk(); err != nil {
			return err
		}
		return s.machine.Checkpoint(func() error {
			defer pty.Unsave(s.tree) // if that fails, so has the tree
			if err := s.desk.Save(s.tree, true); err != nil {
				return err
			}
			return s.tree.Checkpoint(context.Background(), use)
		})
	})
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
func (s *session) restore(id string) error {
	root, err := snapshotRoot(s.record(), id)
	if err == nil {
		err = s.forgetKits()
	}
	if err = cmp.Or(err, s.openDesk()); err == nil {
		kept := func() error {
			_, err := snapshotRoot(s.record(), id)
			return err
		}
		how := halt{why: "a snapshot was restored"}
		err = s.restart(how.why, func() error {
			return s.machine.Replace(how.cause(), func() error {
				err := s.tree.Restore(root, kept)
				if err == nil {
					s.rollBackDesk()
				}
				return err
			})
		})
	}
	if err != nil {
		return err
	}
	defer s.wakeMachine()
	return s.commit(s.machine.Workspace())
}

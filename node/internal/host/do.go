package host

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/sandbar-edge/sandbar/internal/egress"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/placement"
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
	}
	if record == nil {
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

// These store nothing themselves, and somebody waits for each, so none waits for the leader.
var prompt = []op.Kind{op.Type, op.Resize, op.Signal, op.Stdin, op.Dial}

func (h *Host) doAwake(ctx context.Context, r op.Request, body io.Reader, emit op.Emit) error {
	if err := h.admitStranger(ctx, r); err != nil {
		return err
	}
	if err := h.shed(ctx, r.Key); err != nil {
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
	if h.Registry.Policy(r.Key.Namespace).MaxStoredMB > 0 && !r.Kind.Reads() && !slices.Contains(prompt, r.Kind) {
		h.Registry.RefreshStored(ctx, r.Key.Namespace)
	}
	answer := op.Event{}
	switch r.Kind {
	case op.Exec:
		return s.exec(ctx, r, s.checked(ctx, emit))
	case op.Spawn,
		op.Processes,
		op.Process,
		op.Logs,
		op.Wait,
		op.Stdin,
		op.Signal,
		op.Resize,
		op.Contexts,
		op.DropContext,
		op.Dial,
		op.Wake:
		return s.doLinux(ctx, r, body, emit)
	case op.Attach, op.StartTerminal, op.KillTerminal, op.Type, op.DropRecording:
		return s.doTerminal(ctx, r, emit)
	case op.Unpack, op.Bake:
		return s.doTemplate(ctx, r, emit)
	case op.Turn:
		return s.holdTurn(ctx, emit)
	case op.Run:
		defer s.rouse()
		h.memory.watch()
		if s.variables.Load() == nil || r.Run.Fresh {
			if err := h.memory.admit(r.Key.Namespace, "isolate"); err != nil {
				return err
			}
		}
		return h.runWith(ctx, r, body, s.checked(ctx, emit), func() *egress.Client { return s.client }, s.runShown)
	case op.Restart:
		if err = s.reboot("the sandbox was restarted", r.ResetSystem); err == nil {
			err = s.commit()
		}
	case op.Commit:
		err = cmp.Or(s.files.Flush(), s.commit(), s.owned.Check(ctx))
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
	}
	if r.Kind != op.Fork && r.Kind != op.Snapshot {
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

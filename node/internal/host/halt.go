package host

import (
	"context"
	"errors"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement"
)

// A halt says how to stop a sandbox.
type halt struct {
	why   string
	grace time.Duration // for requests in progress, before they are cancelled
	// handover says that runs which never started should go to the next owner.
	handover bool
	// only, if set, must hold of the sandbox's session, which is nil if it has none.
	only func(*session) bool
	// then, if set, is called before anything can wake the sandbox again.
	then func(*placement.Owned) error
	// must says that it cannot stay awake for a VM whose memory cannot be saved, and ruined
	// that nothing of its VM can be.
	must, ruined bool
	// hurried says that there is no time to save its activity's history.
	hurried bool
	// rouse says to wake it on its next owner if its VM has work to do.
	rouse bool
	// deletes says that then does, so that a failure to save the files does not matter.
	deletes bool
}

func (how halt) cause() error { return sandbox.Interrupted.Errorf("%s", how.why) }

var errNotDue = errors.New("the reason to stop has passed")

// halt puts a sandbox to sleep, from any phase. It waits for as long as there is no quorum.
func (h *Host) halt(ctx context.Context, key sandbox.Key, how halt) error {
	b, _, err := h.send(ctx, key, stop, func(b *box) error {
		if how.only != nil && (b.phase == starting || b.phase == stopping || !how.only(b.session)) {
			return errNotDue
		}
		return nil
	})
	if err != nil {
		return err
	}
	s := b.session
	quiet := make(chan struct{})
	if s != nil && s.requests > 0 {
		s.quiet = quiet
	} else {
		close(quiet)
	}
	h.mu.Unlock()

	var owned *placement.Owned
	var lost, refused error
	if s != nil {
		select {
		case <-quiet:
		case <-time.After(how.grace):
		case <-s.owned.Context().Done():
		}
		busy := s.machine.KeepAwake()
		if !how.deletes && !how.ruined {
			if s.machine.Running() {
				resume := s.contexts.pause(how.cause())
				defer resume()
			}
			lost = s.machine.Sleep(how.cause(), how.must)
			if lost != nil && s.machine.Running() {
				h.mu.Lock()
				defer h.mu.Unlock()
				s.quiet = nil
				s.lastUsed = time.Now()
				h.step(b, balked)
				return lost
			}
		}
		owned, lost = s.owned, errors.Join(s.end(how), lost)
		if busy && how.rouse {
			defer h.rouse(key)
		}
	} else if how.then != nil {
		owned, refused = h.Registry.Own(ctx, key)
	}
	if how.deletes {
		lost = nil
	}
	if how.then != nil && refused == nil && lost == nil {
		refused = how.then(owned)
	}
	if s != nil {
		owned.Release()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	b.session = nil
	h.settle(b, lost)
	if refused != nil {
		return refused
	}
	return lost
}

func (h *Host) deletion(why string) halt {
	return halt{why: why, deletes: true, then: func(owned *placement.Owned) error {
		record := owned.Record()
		err := owned.Delete()
		if err == nil {
			h.Storage.Forget(record.Store)
			h.VMs.Forget(record.ID)
			h.watchers.end(record.ID, sandbox.SandboxNotFound.Errorf("the sandbox was deleted"))
		}
		return err
	}}
}

// move gives a sandbox to another node, where it stays asleep until it is used, unless a
// process keeps it awake.
func (h *Host) move(
	ctx context.Context,
	key sandbox.Key,
	to string,
	only func(*session) bool,
) (record *placement.Record, err error) {
	err = h.halt(
		ctx,
		key,
		halt{
			why:      "the sandbox was moved",
			grace:    sleepGrace,
			handover: true,
			rouse:    true,
			only:     only,
			then: func(owned *placement.Owned) error {
				err := owned.Move(to)
				record = owned.Record()
				if err == nil {
					h.watchers.end(record.ID, errHandedOver)
					h.VMs.Forget(record.ID)
				}
				return err
			},
		},
	)
	return record, err
}

package host

import (
	"context"
	"errors"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// confirm waits until what has been written or seen may be told: it is durable, if the
// spec asks for that, and no other node can have had the sandbox. A commit of the
// caller's own change proves both. It outlasts a caller who has left, so that the
// outcome is known.
func (s *session) confirm(changed bool) error {
	if s.record().Spec.Durability != "relaxed" {
		if err := s.commit(); err != nil || changed && !s.machine.Running() { // a change in a guest may come to nothing
			return err
		}
	}
	return s.owned.Check(context.Background())
}

// confirmSynced waits until what a program has fsynced is durable, if the spec asks for that. It waits
// out a loss of quorum, as the guest itself does, since a terminal or a connection should survive that.
func (s *session) confirmSynced(ctx context.Context) error {
	if s.record().Spec.Durability == "relaxed" {
		return nil
	}
	ctx, release := sandbox.Within(ctx, s.ctx)
	defer release()
	return s.tree.Commit(ctx)
}

func (s *session) commit() error {
	touch := s.h.Registry.InTouch()
	err := s.tree.Commit(touch)
	if err != nil && err == context.Cause(touch) {
		return unknown(touch)
	}
	return err
}

// confirmRead is confirm for a request that changes nothing. If what it saw is lost, it
// is sent round again, to see what was kept.
func (s *session) confirmRead() error {
	err := s.confirm(false)
	if err != nil && !errors.Is(err, sandbox.DiskFull) {
		return sandbox.StaleOwner.Errorf("%v", sandbox.Public(err))
	}
	return err
}

// tooLate keeps the failure of a request that has had some effect from being taken for
// a refusal.
func tooLate(err error) error {
	switch {
	case errors.Is(err, sandbox.StaleOwner):
		return sandbox.OutcomeUnknown.Errorf(
			"the node lost the sandbox during the request, which may or may not have had its effect; " +
				"check before repeating it",
		)
	case errors.Is(err, sandbox.Unavailable) || errors.Is(err, sandbox.Interrupted):
		return sandbox.OutcomeUnknown.Errorf(
			"the request was carried out, but not all of its effect may have been kept; "+
				"check before repeating it. The cause: %v",
			sandbox.Public(err),
		)
	}
	return err
}

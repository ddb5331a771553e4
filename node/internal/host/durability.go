package host

import (
	"cmp"
	"context"
	"errors"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// Durability decides when what a request has written or seen in an awake sandbox may be told to the caller.
type Durability struct{ s *Awake }

// Relaxed reports whether the spec lets answers go out before the files are committed.
func (d Durability) Relaxed() bool { return d.s.Record().Spec.Durability == "relaxed" }

// Confirm waits until the files are durable, if the spec asks for that, and until it is certain that no other node
// has had the sandbox. Changed says that the request itself has changed the files; a successful commit then proves
// both. Confirm goes on if the caller has left, so that the outcome is known.
func (d Durability) Confirm(changed bool) error {
	if !d.Relaxed() {
		if err := d.commit(); err != nil {
			return err
		}
		// A change through a guest may leave the tree as it was, and then the commit has proved nothing.
		if changed && !d.s.Machine.Running() {
			return nil
		}
	}
	return d.s.owned.Check(context.Background())
}

// ConfirmRead is Confirm for a request that changes nothing. If what the request saw cannot be made durable, the
// error has the router send the request again, to see what was kept.
func (d Durability) ConfirmRead() error {
	err := d.Confirm(false)
	if err != nil && !errors.Is(err, sandbox.DiskFull) {
		return sandbox.StaleOwner.Errorf("%v", sandbox.Public(err))
	}
	return err
}

// ConfirmGuestWrites is Confirm for all that the VM's processes have written, even if they have not synced it.
func (d Durability) ConfirmGuestWrites() error { return cmp.Or(d.s.files.Flush(), d.Confirm(false)) }

// CommitAll makes every write so far durable, whatever the spec says.
func (d Durability) CommitAll(ctx context.Context) error {
	return cmp.Or(d.s.files.Flush(), d.commit(), d.s.owned.Check(ctx))
}

// confirmSynced waits until what a program has fsynced is durable, if the spec asks for that. It waits out a loss
// of quorum, as the guest itself does, since a terminal or a connection should survive such a loss.
func (d Durability) confirmSynced(ctx context.Context) error {
	if d.Relaxed() {
		return nil
	}
	ctx, release := d.s.UntilStop(ctx)
	defer release()
	return d.s.tree.Commit(ctx)
}

func (d Durability) commit() error {
	quorum := d.s.Host.Registry.Members.QuorumContext()
	err := d.s.tree.Commit(quorum)
	if err != nil && err == context.Cause(quorum) {
		return outcomeUnknown(quorum)
	}
	return err
}

// committer returns the function with which the tree records each new root in the cluster.
func (d Durability) committer() func(sandbox.Hash, uint64) (sandbox.Replicas, bool, error) {
	s := d.s
	sequence := s.Record().Head.Sequence
	return func(root sandbox.Hash, version uint64) (sandbox.Replicas, bool, error) {
		size := s.tree.Size() // If the size has changed since root, another commit follows.
		replicas, committed, err := s.owned.Commit(sequence+1, root, size, version)
		if committed {
			s.committedBytes.Store(size)
			sequence++
		} else if errors.Is(err, sandbox.StaleOwner) { // It is too late to ask another node.
			err = sandbox.Interrupted.Errorf(
				"the node lost the sandbox before its files were saved, so nothing was changed; try again")
		}
		return replicas, committed, err
	}
}

// AsOutcomeUnknown rewrites the failure of a request that has already had some effect. Otherwise the router or the
// caller would take the failure for a refusal, and repeat the request.
func AsOutcomeUnknown(err error) error {
	switch {
	case errors.Is(err, sandbox.StaleOwner):
		return sandbox.OutcomeUnknown.Errorf(
			"the node lost the sandbox during the request, which may or may not have had its effect; " +
				"check before repeating it")
	case errors.Is(err, sandbox.Unavailable) || errors.Is(err, sandbox.Interrupted):
		return sandbox.OutcomeUnknown.Errorf(
			"the request was carried out, but not all of its effect may have been kept; "+
				"check before repeating it. The cause: %v", sandbox.Public(err))
	}
	return err
}

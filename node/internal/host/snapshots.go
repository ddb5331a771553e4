package host

import (
	"context"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement"
	"github.com/sandbar-edge/sandbar/pty"
)

// Fork makes a new sandbox with this one's spec, as changed by a patch, and with its files and processes.
func (s *Awake) Fork(name string, patch sandbox.Patch) (*placement.Record, error) {
	return checkpoint(s, func(root sandbox.Hash, bytes int64) (*placement.Record, error) {
		return s.owned.Fork(name, patch, root, bytes)
	})
}

// Snapshot saves the files and the processes as they are now.
func (s *Awake) Snapshot(label string) (sandbox.Snapshot, error) {
	return checkpoint(s, func(root sandbox.Hash, bytes int64) (sandbox.Snapshot, error) {
		return s.owned.Snapshot(label, root, bytes)
	})
}

// checkpoint saves the VM and the terminals into the tree, and calls keep with the tree's root. The root stays pinned
// until keep has returned, even if the node loses its quorum and the caller cannot wait that long.
func checkpoint[T any](s *Awake, keep func(root sandbox.Hash, bytes int64) (T, error)) (T, error) {
	var kept T
	save := func() error {
		defer pty.Unsave(s.tree) // This fails only if the tree has failed, which is reported elsewhere.
		if err := s.Terminals.set.Save(s.tree, true); err != nil {
			return err
		}
		return s.tree.Checkpoint(context.Background(), func(root sandbox.Hash, bytes int64) (err error) {
			kept, err = keep(root, bytes)
			return err
		})
	}
	err := s.Host.whileQuorum(outcomeUnknown, func() error {
		if err := s.Terminals.open(); err != nil {
			return err
		}
		return s.Machine.Checkpoint(save)
	})
	if err != nil {
		var none T // The work may still be going on, so kept must not be read.
		return none, err
	}
	return kept, nil
}

func snapshotRoot(record *placement.Record, id string) (sandbox.Hash, error) {
	for _, saved := range record.Snapshots {
		if saved.ID == id {
			return saved.Root, nil
		}
	}
	return sandbox.Hash{}, sandbox.NotFound.Errorf("sandbox %q has no snapshot %q", record.Name, id)
}

// Restore rolls the files and the processes back to a snapshot. Variables and runs in progress end first, since they
// were made from the files that are replaced.
func (s *Awake) Restore(id string) error {
	root, err := snapshotRoot(s.Record(), id)
	if err != nil {
		return err
	}
	if err := s.forgetKits(); err != nil {
		return err
	}
	if err := s.Terminals.open(); err != nil {
		return err
	}
	stillExists := func() error {
		_, err := snapshotRoot(s.Record(), id)
		return err
	}
	rollBack := func() error {
		if err := s.tree.Restore(root, stillExists); err != nil {
			return err
		}
		s.Terminals.reloadAfterRollback()
		return nil
	}
	const why = "a snapshot was restored"
	err = s.Runs.endLifetime(why, func() error { return s.Machine.Replace(sandbox.Interrupted.Errorf(why), rollBack) })
	if err != nil {
		return err
	}
	defer s.wakeVM()
	return s.Durability.commit()
}

// forgetKits removes the labels that say which kits have written their files, since a rollback may remove those files.
func (s *Awake) forgetKits() error {
	var patch sandbox.Patch
	for label := range s.Record().Spec.Labels {
		if strings.HasPrefix(label, sandbox.KitLabel) {
			patch.UnsetLabels = append(patch.UnsetLabels, label)
		}
	}
	if patch.UnsetLabels == nil {
		return nil
	}
	return s.Host.whileQuorum(outcomeUnknown, func() error { return s.owned.Patch(patch) })
}

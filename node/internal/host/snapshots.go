package host

import (
	"cmp"
	"context"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement"
	"github.com/sandbar-edge/sandbar/pty"
)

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
	return s.commit()
}

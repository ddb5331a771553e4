package service

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/backup"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/backups"
)

// Unbound stands for no jurisdiction, where a backup is limited to some.
const Unbound = "none"

// Backup writes one of the whole cluster, or of what is bound to some jurisdictions.
func (s *Service) Backup(ctx context.Context, c Caller, only []string, partial bool, to io.Writer) error {
	if err := cmp.Or(s.admin(c, "cluster.backup"), s.Registry.Trusted(ctx)); err != nil {
		return err
	}
	known := []string{Unbound}
	for _, n := range s.Registry.Nodes() {
		known = append(known, n.Jurisdiction)
	}
	for _, jurisdiction := range only {
		if jurisdiction == "" || !slices.Contains(known, jurisdiction) {
			return sandbox.Invalid.Errorf(
				`no node is in jurisdiction %.80q; "sandbar cluster" lists them, and %q is for what is bound to none`,
				jurisdiction,
				Unbound,
			)
		}
	}
	// Recorded first, since one that is cut short has still taken files away.
	s.administered(c, sandbox.DefaultNamespace, "cluster.backup", strings.Join(only, ","), nil)
	_, err := s.Backups.Take(ctx, func(jurisdiction string) bool {
		return len(only) == 0 || slices.Contains(only, cmp.Or(jurisdiction, Unbound))
	}, partial, to)
	return s.logged("a backup", c, err)
}

// Restore fills an empty cluster from one.
func (s *Service) Restore(ctx context.Context, c Caller, from io.Reader, partial bool) (backup.Summary, error) {
	if err := cmp.Or(s.admin(c, "cluster.restore"), s.Registry.Trusted(ctx)); err != nil {
		return backup.Summary{}, err
	}
	summary, err := s.Backups.Restore(ctx, from, partial)
	return summary, s.administered(
		c,
		sandbox.DefaultNamespace,
		"cluster.restore",
		summary.Cluster,
		s.logged("a restore", c, err),
	)
}

// Fsck reads and repairs every copy of every file. Started is called once it has been accepted.
func (s *Service) Fsck(ctx context.Context, c Caller, started func() error) (backups.Report, error) {
	if err := cmp.Or(s.admin(c, "cluster.fsck"), s.Registry.Trusted(ctx)); err != nil {
		return backups.Report{}, err
	}
	if err := started(); err != nil {
		return backups.Report{}, err
	}
	report, err := s.Backups.Check(ctx)
	return report, s.administered(c, sandbox.DefaultNamespace, "cluster.fsck", "", s.logged("a check", c, err))
}

// RotateRoot gives the cluster's keys a new root, and returns how many secrets it sealed again.
func (s *Service) RotateRoot(ctx context.Context, c Caller) (int, error) {
	if err := s.admin(c, "cluster.rotate"); err != nil {
		return 0, err
	}
	secrets, err := s.Gate.Rotate(ctx)
	return secrets, s.administered(c, sandbox.DefaultNamespace, "cluster.rotate", "", err)
}

func (s *Service) logged(what string, c Caller, err error) error {
	if err != nil && !errors.Is(err, context.Canceled) {
		s.Log.Error(what+" failed", "requestId", c.RequestID, "error", err)
	}
	return err
}

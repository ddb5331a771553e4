package service

import (
	"context"
	"time"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// retireNode has a drained node hand over its logs, give up its lease and stop. With
// true it stops even if nobody takes the logs.
var retireNode = mesh.Method[bool, struct{}]{Name: "retire", Lane: mesh.Requests}

func (s *Service) serveRetirement() {
	retireNode.Serve(s.Registry.Mesh(), func(ctx context.Context, _ string, force bool) (struct{}, error) {
		if err := s.Logs.Bequeath(ctx); err != nil && !force {
			s.Log.Error("cannot hand over the audit log and usage", "error", err)
			return struct{}{}, sandbox.NodeBusy.Errorf(
				"node %q could not hand its audit log and usage to another node in its jurisdiction; "+
					"try again, or lose them with --force",
				s.Registry.Self().Name,
			)
		}
		s.Registry.FinishLeaving(ctx)
		time.AfterFunc(time.Second, s.retire) // after this answer
		return struct{}{}, nil
	})
}

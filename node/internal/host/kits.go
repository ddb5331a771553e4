package host

import (
	"context"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// holdTurn keeps two callers from applying kits at once.
func (s *session) holdTurn(ctx context.Context, emit op.Emit) error {
	ctx, release := sandbox.Within(ctx, s.ctx)
	defer release()
	select {
	case s.kitTurn <- struct{}{}:
		defer func() { <-s.kitTurn }()
		if err := emit(op.Event{Started: true, Sandbox: s.h.Describe(s.record())}); err != nil {
			return err
		}
		<-ctx.Done()
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// forgetKits comes before the workspace is rolled back, since labels are not.
func (s *session) forgetKits() error {
	var patch sandbox.Patch
	for label := range s.record().Spec.Labels {
		if strings.HasPrefix(label, sandbox.KitLabel) {
			patch.UnsetLabels = append(patch.UnsetLabels, label)
		}
	}
	if patch.UnsetLabels == nil {
		return nil
	}
	return s.h.patiently(unknown, func() error { return s.owned.Patch(patch) })
}

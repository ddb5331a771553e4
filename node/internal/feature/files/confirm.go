package files

import (
	"cmp"
	"context"
	"errors"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/host"
)

// inspect calls look with the sandbox's files, and returns once what look saw is durable.
func inspect(ctx context.Context, s *host.Awake, look func(sandbox.Workspace) error) error {
	defer s.ResumeVM()
	return confirmSeen(ctx, s, look(s.Files(ctx)))
}

// change calls write with the sandbox's files, and returns once the change is durable.
func change(ctx context.Context, s *host.Awake, write func(context.Context, sandbox.Workspace) error) error {
	defer s.ResumeVM()
	files := s.Files(ctx)
	ctx, release := s.UntilStop(ctx)
	defer release()
	before := files.Version()
	if err := write(ctx, files); err != nil || files.Version() == before {
		return confirmSeen(ctx, s, err)
	}
	err := s.Durability.Confirm(true)
	if s.Durability.Relaxed() {
		return host.AsOutcomeUnknown(err) // The change may be committed in the background, despite this failure.
	}
	return err
}

// confirmSeen returns the result of a request that has changed nothing. An error such as file_not_found also tells the
// caller something about the files, so it too waits until that is durable.
func confirmSeen(ctx context.Context, s *host.Awake, result error) error {
	wasCut := result != nil && (ctx.Err() != nil || s.Context().Err() != nil)
	if wasCut || errors.Is(result, host.ErrNoLinux) {
		return result
	}
	return cmp.Or(s.Durability.ConfirmRead(), result)
}

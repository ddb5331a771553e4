package files

import (
	"context"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/host"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// Watch answers with each change at or below a path, until it is cancelled. It does not wake the sandbox.
var Watch = op.Define(
	op.Traits{Name: "watch", Scope: auth.Read, Reads: true, ManyAnswers: true, Retry: op.RetryAlways},
	op.Steps[string, sandbox.Change]{
		AfterResume: func(path string) sandbox.Change {
			return sandbox.Change{Type: "overflow", Path: sandbox.Absolute(path)}
		},
		Owned: func(ctx context.Context, s *host.Owned, call *op.Call[string, sandbox.Change]) error {
			return s.Watch(ctx, call.In, call.Start, call.Answer)
		},
	},
)

// StartPolledWatch starts to collect the changes at or below a path, and answers with the ID to poll them by.
var StartPolledWatch = op.Define(
	op.Traits{Name: "watch.create", Scope: auth.Read, Reads: true},
	op.Steps[string, string]{
		Owned: func(_ context.Context, s *host.Owned, call *op.Call[string, string]) error {
			return call.AnswerOrFail(s.StartPolledWatch(call.In))
		},
	},
)

// PollInput names a polled watch. End ends that watch.
type PollInput struct {
	ID  string
	End bool
}

// PollWatch answers with the changes since the last poll.
var PollWatch = op.Define(
	op.Traits{Name: "watch.poll", Scope: auth.Read, Reads: true},
	op.Steps[PollInput, []sandbox.Change]{
		Owned: func(_ context.Context, s *host.Owned, call *op.Call[PollInput, []sandbox.Change]) error {
			return call.AnswerOrFail(s.PollWatch(call.In.ID, call.In.End))
		},
	},
)

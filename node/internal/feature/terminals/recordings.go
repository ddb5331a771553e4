package terminals

import (
	"context"
	"io"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/host"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/pty"
)

// ListRecordings lists a sandbox's recordings, newest first.
var ListRecordings = op.Define(
	op.Traits{Name: "recording.list", Scope: auth.Read, Reads: true},
	op.Steps[op.None, []sandbox.Recording]{
		Owned: func(ctx context.Context, s *host.Owned, call *op.Call[op.None, []sandbox.Recording]) error {
			return s.ReadRecordings(
				ctx,
				func(journal sandbox.Journal) error { return call.AnswerOrFail(pty.Recordings(journal)) },
			)
		},
	},
)

// ReadRecording answers with the size of the recording that has an ID, and then streams its content.
var ReadRecording = op.Define(op.Traits{Name: "recording.read", Scope: auth.Read, Reads: true}, op.Steps[string, int64]{
	Owned: func(ctx context.Context, s *host.Owned, call *op.Call[string, int64]) error {
		return s.ReadRecordings(ctx, func(journal sandbox.Journal) error {
			f, err := pty.OpenRecording(journal, call.In)
			if err != nil {
				return err
			}
			defer f.Close()
			if err := call.Answer(f.Info().Size); err != nil {
				return err
			}
			_, err = io.Copy(call, sandbox.Whole(f))
			return err
		})
	},
})

// DeleteRecording deletes the recording that has an ID.
var DeleteRecording = op.Define(
	op.Traits{Name: "recording.delete", Scope: auth.Write, Frees: true},
	op.Steps[string, op.None]{
		Audit: op.AuditInput,
		Awake: func(_ context.Context, s *host.Awake, call *op.Call[string, op.None]) error {
			defer s.ResumeVM()
			return s.Terminals.DeleteRecording(call.In)
		},
	},
)

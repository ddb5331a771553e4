package commands

import (
	"context"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/host"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// maxReads bounds a read of a log that is not followed. An honest guest sends its whole log in five reads at most.
const maxReads = 8

// LogsInput asks for a process's output from an offset on.
type LogsInput struct {
	ID     string
	Offset int64
	// Follow goes on until the process has exited. Otherwise the answers end with what had been printed at the start.
	Follow bool
	// Held makes the process wait for this reader, so that no output is dropped. The last answer is then followed by
	// a commit of what the process has written.
	Held bool
}

// ReadLogs answers with consecutive parts of a process's output.
var ReadLogs = op.Define(
	op.Traits{Name: "process.logs", Scope: auth.Read, Reads: true, ManyAnswers: true},
	op.Steps[LogsInput, sandbox.Log]{Awake: readLogs},
)

func readLogs(ctx context.Context, s *host.Awake, call *op.Call[LogsInput, sandbox.Log]) error {
	in := call.In
	answer := host.WhileOwner(ctx, s, call.Answer)
	ctx, release := s.UntilStop(ctx)
	defer release()
	read := s.Machine.Log
	if in.Held {
		read = s.Machine.Hold
		defer s.Machine.Release(s.Context(), in.ID)
	}
	log, err := read(ctx, in.ID, in.Offset, false)
	if err == nil && in.Follow {
		err = call.Start()
	}
	printedAtStart := log.Process.LogBytes
	for reads := 1; err == nil; reads++ {
		err = answer(log)
		caughtUp := !in.Follow && (log.End() >= printedAtStart || reads == maxReads)
		if err != nil || log.Finished() || caughtUp {
			break
		}
		log, err = read(ctx, in.ID, log.End(), in.Follow)
	}
	if err == nil && in.Held {
		return s.Durability.ConfirmGuestWrites()
	}
	return err
}

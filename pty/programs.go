package pty

import (
	"context"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/pty/internal/repl"
)

// Pump shows a session's process until that or ctx ends, or read fails. Read waits for the process's
// output from an offset on, and write gives it the answers to its queries, which no viewer sees.
func (s *Session) Pump(
	ctx context.Context,
	read func(ctx context.Context, offset int64) (sandbox.Log, error),
	write func(context.Context, []byte) error,
) error {
	s.serving.Lock()
	defer s.serving.Unlock()
	ctx, release := sandbox.Within(ctx, s.ended)
	defer release()
	go s.answerQueries(ctx, write)
	for s.Running() {
		s.mu.Lock()
		offset := s.consumed
		s.mu.Unlock()
		log, err := read(ctx, offset)
		if err != nil {
			return err
		}
		for _, output := range log.Outputs {
			s.print(output.Data)
		}
		if log.Finished() {
			s.Exit(*log.Process.ExitCode)
		} else if log.End() <= log.Offset { // which an honest guest never answers
			sandbox.Pause(ctx, 100*time.Millisecond)
		}
	}
	return nil
}

// A REPL is the program of a JavaScript session, while its sandbox is awake.
type REPL = repl.REPL

type printer struct{ *Session }

func (p printer) Write(data []byte) (int, error) {
	p.print(data)
	return len(data), nil
}

// REPL starts one, which lasts until the session or ctx ends.
func (s *Session) REPL(ctx context.Context, run repl.Run) *REPL {
	if s.feed.End().Cursor == 0 {
		s.print([]byte(repl.Greeting))
	}
	r := repl.New(printer{s}, s.feed.End().Window, &s.history)
	go func() {
		s.serving.Lock()
		defer s.serving.Unlock()
		ctx, release := sandbox.Within(ctx, s.ended)
		defer release()
		if r.Serve(ctx, run, s.desk.evaluate) == nil {
			s.Exit(0)
		}
	}()
	return r
}

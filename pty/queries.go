package pty

import (
	"context"
	"fmt"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/pty/internal/filter"
)

// The emulator can fail on a busy node, and a program may wait for its answer for ever, so a query is retried. Each try
// can take seconds of processor time, so there are only a few.
const answerTries, answerPause = 3, 100 * time.Millisecond

// answerQueries writes the answer to each of the program's queries, until ctx ends.
func (s *Session) answerQueries(ctx context.Context, write func(context.Context, []byte) error) {
	for {
		select {
		case <-ctx.Done():
			return
		case q := <-s.queries:
			answer, err := s.answer(q)
			for try := 1; err != nil && try < answerTries && sandbox.Pause(ctx, answerPause); try++ {
				answer, err = s.answer(q)
			}
			if err != nil {
				s.set.Log.Warn("a terminal's screen could not be drawn, so a query has no answer", "error", err)
			} else {
				write(ctx, []byte(answer))
			}
		}
	}
}

// answer returns what a VT220 with colour would answer.
func (s *Session) answer(q filter.PlacedQuery) (string, error) {
	switch window := s.feed.End().Window; q.Query {
	case filter.Attributes:
		return "\x1b[?62;22c", nil
	case filter.Version:
		return "\x1b[>1;10;0c", nil
	case filter.Window:
		return fmt.Sprintf("\x1b[8;%d;%dt", window.Rows, window.Cols), nil
	case filter.Cursor:
		s.drawing.Lock()
		defer s.drawing.Unlock()
		now, _, err := s.redraw(0, q.After)
		if err != nil {
			return "", err
		}
		return fmt.Sprintf("\x1b[%d;%dR", now.Row, now.Col), nil
	}
	return "\x1b[0n", nil
}

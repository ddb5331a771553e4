package sandbar

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"
)

// A backoff spaces out the attempts in a series of failures, and ends the series after retryFor.
type backoff struct {
	nodes    int
	retryFor time.Duration

	failures              int
	deadline, lastFailure time.Time
	// sent says that some attempt may have reached a node.
	sent bool
}

// reset makes the next failure the first of a new series.
func (b *backoff) reset() { b.lastFailure = time.Time{} }

// wait pauses after a failure. Once the failures have gone on for too long, wait returns the error for the caller:
// ErrOutcomeUnknown if the request has effects and may have reached a node, and otherwise ErrUnavailable.
func (b *backoff) wait(ctx context.Context, failure error, hasEffects bool) error {
	if time.Since(b.lastFailure) > stallTimeout { // The last attempt worked for a while.
		b.failures = 0
		b.deadline = time.Now().Add(b.retryFor)
	}
	b.failures++
	b.lastFailure = time.Now()
	b.sent = b.sent || mayHaveBeenSent(failure)
	pause := min(25*time.Millisecond<<min(b.failures, 9), time.Second)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(failure, ErrOverloaded):
		pause = time.Second
	case b.failures < b.nodes: // Each node is tried once, however little time there is.
		return nil
	}
	left := time.Until(b.deadline)
	if left <= 0 && hasEffects && b.sent {
		return asOutcomeUnknown(failure)
	}
	if left <= 0 {
		return asUnavailable(failure)
	}
	select {
	case <-time.After(min(pause+rand.N(pause/2), left)):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// resuming calls read again whenever its connection breaks. Each call of read must continue where the last call
// stopped, and must call progressed whenever it has received something.
func resuming(ctx context.Context, s sender, read func(progressed func()) error) error {
	backoff := s.newBackoff()
	for {
		err := read(backoff.reset)
		if !isTransient(err) {
			return err
		}
		if err := backoff.wait(ctx, err, false); err != nil {
			return err
		}
	}
}

package sandbox

import (
	"context"
	"time"
)

// Within returns a child of ctx that also ends when other ends, with other's cause.
func Within(ctx, other context.Context) (_ context.Context, release func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	if other.Err() != nil {
		cancel(context.Cause(other))
	}
	unhook := context.AfterFunc(other, func() { cancel(context.Cause(other)) })
	return ctx, func() {
		unhook()
		cancel(nil)
	}
}

// Pause waits for d, and reports whether ctx is still live.
func Pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

var firstBeat = time.Now()

// Beat returns a channel that fires after about pause. The time is rounded to a multiple of pause, or of half a second
// if pause is longer, so that periodic jobs wake together. Waking is most of what an idle node costs, so use 125 ms or
// a multiple of it.
func Beat(pause time.Duration) <-chan time.Time {
	now := time.Since(firstBeat)
	return time.After((now + pause).Round(min(pause, 500*time.Millisecond)) - now)
}

// Await waits for a Beat, and reports whether ctx is still live.
func Await(ctx context.Context, pause time.Duration) bool {
	select {
	case <-Beat(pause):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Every calls do on each Beat, until ctx ends.
func Every(ctx context.Context, pause time.Duration, do func()) {
	for Await(ctx, pause) {
		do()
	}
}

// NeverStarted is the error of a run or a command whose context ended while it waited.
func NeverStarted(ctx context.Context, what string) error {
	return Interrupted.Errorf("the %s never started, because %v; try again", what, context.Cause(ctx))
}

package sandbox

import (
	"context"
	"time"
)

// Within returns a context that also ends with another, and for the same cause.
func Within(ctx, other context.Context) (_ context.Context, release func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	if other.Err() != nil {
		cancel(context.Cause(other))
	}
	unhook := context.AfterFunc(other, func() { cancel(context.Cause(other)) })
	return ctx, func() { unhook(); cancel(nil) }
}

// Pause waits for d, and reports whether ctx is still live.
func Pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Every calls do after each pause, until ctx ends.
func Every(ctx context.Context, pause time.Duration, do func()) {
	for Pause(ctx, pause) {
		do()
	}
}

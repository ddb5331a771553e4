package host

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func TestAnInterruptReachesOnlyItsContext(t *testing.T) {
	var all interrupts
	main, _ := all.interruptible(t.Context(), "")
	other, _ := all.interruptible(t.Context(), "other")
	all.interrupt(sandbox.MainContext)
	if context.Cause(main) != errInterrupt || other.Err() != nil {
		t.Errorf("main ended with %v, and other with %v", context.Cause(main), other.Err())
	}
}

func TestAPauseWaitsForRunsAndStopsNewOnesUntilResumed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var all interrupts
		why := errors.New("going to sleep")
		ctx, done := all.interruptible(t.Context(), "")
		context.AfterFunc(ctx, func() { time.AfterFunc(time.Second, done) })
		began := time.Now()
		resume := all.pause(why)
		if waited := time.Since(began); waited < time.Second || waited >= interruptWait {
			t.Errorf("the pause waited %v for a run that took 1 s to end", waited)
		}
		if during, _ := all.interruptible(t.Context(), ""); context.Cause(during) != why {
			t.Errorf("a run during the pause ended with %v", context.Cause(during))
		}
		time.AfterFunc(time.Minute, resume)
		all.awaitResumed(t.Context())
		if after, _ := all.interruptible(t.Context(), ""); after.Err() != nil {
			t.Errorf("a run after the pause ended with %v", context.Cause(after))
		}
	})
}

package sandboxes

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// doer takes the place of the pipeline.
type doer func(context.Context, op.Request, op.Emit) error

func (do doer) Do(ctx context.Context, r op.Request, _ io.Reader, emit op.Emit) error {
	return do(ctx, r, emit)
}

func TestALockIsHeldUntilUnlockAndFailsIfItIsNeverGranted(t *testing.T) {
	held := false
	grant := doer(func(ctx context.Context, _ op.Request, emit op.Emit) error {
		held = true
		emit(op.Event{Started: true, Answer: &sandbox.Sandbox{Name: "box"}})
		<-ctx.Done()
		held = false
		return nil
	})
	s, unlock, err := Lock(t.Context(), op.At(grant, "box"))
	if err != nil || s.Name != "box" || !held {
		t.Fatal(s, err, held)
	}
	unlock()
	if held {
		t.Error("the lock is still held after unlock")
	}
	stop := doer(func(context.Context, op.Request, op.Emit) error { return nil })
	if _, _, err := Lock(t.Context(), op.At(stop, "box")); !errors.Is(err, sandbox.Interrupted) {
		t.Errorf("a lock that was never granted gave %v", err)
	}
}

func TestOnlyAnUpdateThatSetsTheNetworkOnPurposePinsIt(t *testing.T) {
	network := sandbox.Patch{Set: sandbox.Spec{Network: &sandbox.Network{}}}
	for i, c := range []struct {
		in   UpdateInput
		pins bool
	}{
		{UpdateInput{Patch: network}, true},
		{UpdateInput{Patch: sandbox.Patch{Extend: &sandbox.Network{}}}, true},
		{UpdateInput{Patch: network, KeepNetwork: true}, false},
		{UpdateInput{}, false},
	} {
		r := op.Request{Op: Update.Operation, Input: &c.in}
		if err := r.Validate(); err != nil || r.Settings().PinNetwork != c.pins {
			t.Errorf("case %d: %v, %+v", i, err, r.Settings())
		}
	}
}

func TestANullInAPatchRemovesItsKey(t *testing.T) {
	patch := SpecPatch{Env: map[string]*string{"kept": new(""), "gone": nil}}.patch()
	if !maps.Equal(patch.Set.Env, map[string]string{"kept": ""}) || !slices.Equal(patch.UnsetEnv, []string{"gone"}) {
		t.Errorf("got %+v", patch)
	}
}

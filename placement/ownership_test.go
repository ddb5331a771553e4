package placement

import (
	"errors"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

var box = sandbox.Key{Namespace: "acme", Name: "box"}

// startWithBox starts a cluster of one node, and creates the sandbox box.
func startWithBox(t *testing.T) (*Registry, *Record) {
	r := newWorld(t).start("one", "a")
	record, _, err := r.Sandboxes.Create(t.Context(), box, sandbox.Spec{}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return r, record
}

func TestARevokedOwnerCannotCommitAndTheNextOwnerHasALaterEpoch(t *testing.T) {
	r, record := startWithBox(t)
	owned, err := r.Ownership.Wake(box)
	if err != nil {
		t.Fatal(err)
	}
	if _, committed, err := owned.Commit(1, sandbox.Hash{1}, 10, record.Replicas.Version); !committed {
		t.Fatalf("the owner's commit failed: %v", err)
	}

	lease, _ := r.Lease.current()
	if _, err := r.group.Submit(state.Command{End: &lease}); err != nil {
		t.Fatal(err)
	}
	if _, _, err := owned.Commit(2, sandbox.Hash{2}, 20, record.Replicas.Version); !errors.Is(err, sandbox.StaleOwner) {
		t.Errorf("a commit after the revocation got %v, want stale_owner", err)
	}
	if owned.Context().Err() == nil {
		t.Error("the ownership has not ended")
	}

	rig.Eventually(t, "a new lease", func() bool {
		next, _ := r.Lease.current()
		return next.Session > lease.Session && r.Lease.Serving()
	})
	unowned, _ := r.Sandboxes.Find(t.Context(), box)
	claimed, err := r.Sandboxes.Claim(t.Context(), unowned)
	if err != nil || claimed.Epoch != record.Epoch+1 || claimed.Head.Root != (sandbox.Hash{1}) {
		t.Errorf("the claim gave %+v, %v; want the next epoch and the first commit", claimed, err)
	}
}

func TestAChangeOfPolicyIsInTheLocalCopyWhenItReturns(t *testing.T) {
	r, _ := startWithBox(t)
	version := r.Policies.Version()
	if err := r.Policies.Set(t.Context(), "acme", Policy{MaxSandboxes: 1}); err != nil {
		t.Fatal(err)
	}
	policy := r.Policies.Get("acme")
	if policy.MaxSandboxes != 1 || policy.MaxRequests != 1024 || r.Policies.Version() == version {
		t.Errorf("the policy is %+v; want the new limit, the defaults and a new version", policy)
	}
	second := sandbox.Key{Namespace: "acme", Name: "second"}
	if _, _, err := r.Sandboxes.Create(t.Context(), second, sandbox.Spec{}, nil); !errors.Is(err,
		sandbox.LimitReached) {
		t.Errorf("a second sandbox got %v, want limit_reached", err)
	}
}

func TestAnIdempotencyKeyBelongsToItsFirstTakerUntilItIsFreed(t *testing.T) {
	r, _ := startWithBox(t)
	first := IdempotencyKey{Namespace: "acme", Hash: sandbox.Hash{1}, Nonce: "first"}
	second := first
	second.Nonce = "second"
	holder := func(k IdempotencyKey) string {
		held, err := r.IdempotencyKeys.Take(k)
		if err != nil {
			t.Fatal(err)
		}
		return held.Nonce
	}
	if a, b := holder(first), holder(second); a != "first" || b != "first" {
		t.Errorf("the holders are %q and %q, want the first taker twice", a, b)
	}
	r.IdempotencyKeys.Free(first)
	if got := holder(second); got != "second" {
		t.Errorf("after Free the holder is %q", got)
	}
}

package placement

import (
	"errors"

	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// IdempotencyKeys records which requests with an idempotency key have been accepted, on any node.
type IdempotencyKeys struct {
	*process
	client *leaderClient
}

// Take records an idempotency key, unless the key is already taken. It returns the entry that holds the key.
func (ks *IdempotencyKeys) Take(k IdempotencyKey) (IdempotencyKey, error) {
	outcome, err := ks.client.request(ks.ctx, state.Command{TakeKey: &k})
	if err == nil {
		return *outcome.IdempotencyKey, nil
	}
	if errors.Is(err, errOutcomeUnknown) {
		// The key may have been taken. Free it, so that the client's retry can run.
		go ks.Free(k)
	}
	return k, err
}

// Free gives back the key of a request that never started. If the node is cut off, Free returns and keeps trying in the
// background.
func (ks *IdempotencyKeys) Free(k IdempotencyKey) {
	if _, err := ks.client.request(ks.ctx, state.Command{FreeKey: &k}); err != nil {
		go ks.client.submit(ks.ctx, state.Command{FreeKey: &k})
	}
}

package placement

import (
	"errors"

	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// TakeKey records an idempotency key, unless it is taken, and returns the entry that
// holds it.
func (r *Registry) TakeKey(k Keyed) (Keyed, error) {
	outcome, err := r.request(r.ctx, state.Command{TakeKey: &k})
	if err == nil {
		return *outcome.IdempotencyKey, nil
	}
	if errors.Is(err, errUnsure) { // so that a retry can run
		go r.FreeKey(k)
	}
	return k, err
}

// FreeKey gives back a key that TakeKey gave, for a request that never started. If the
// node is cut off it returns, and goes on trying.
func (r *Registry) FreeKey(k Keyed) {
	if _, err := r.request(r.ctx, state.Command{FreeKey: &k}); err != nil {
		go r.submit(r.ctx, state.Command{FreeKey: &k})
	}
}

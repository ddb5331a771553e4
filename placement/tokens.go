package placement

import (
	"context"
	"maps"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// Tokens holds the API tokens. A token is stored under the hash of its secret.
type Tokens struct{ *LocalCopy }

// Get returns the token whose secret has this hash, expired or not.
func (ts *Tokens) Get(hash sandbox.Hash) (Token, bool) {
	ts.mu.RLock()
	defer ts.mu.RUnlock()
	token, ok := ts.shared.Tokens[hash]
	return token, ok
}

// All returns every token, by the hash of its secret.
func (ts *Tokens) All() map[sandbox.Hash]Token {
	ts.mu.RLock()
	defer ts.mu.RUnlock()
	return maps.Clone(ts.shared.Tokens)
}

// Add records a token under the hash of its secret.
func (ts *Tokens) Add(ctx context.Context, hash sandbox.Hash, token Token) error {
	return ts.client.announce(
		ctx,
		state.Command{Share: &state.Change{AddToken: &state.AddToken{Hash: hash, Token: token}}},
	)
}

// Revoke forgets a token.
func (ts *Tokens) Revoke(ctx context.Context, hash sandbox.Hash) error {
	return ts.client.announce(ctx, state.Command{Share: &state.Change{RevokeToken: hash}})
}

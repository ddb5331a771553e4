package placement

import (
	"maps"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// Policy returns a namespace's settings, with every default filled in.
func (r *Registry) Policy(namespace string) Policy {
	return read(r, func(s *state.State) Policy { return s.Policies[namespace] }).WithDefaults()
}

// SetPolicy replaces a namespace's settings.
func (r *Registry) SetPolicy(namespace string, policy Policy) error {
	_, err := r.apply(state.Command{SetPolicy: &state.SetPolicy{Namespace: namespace, Policy: policy}})
	return err
}

// Token returns the token whose secret has this hash, expired or not.
func (r *Registry) Token(hash sandbox.Hash) (Token, bool) {
	token := read(r, func(s *state.State) Token { return s.Tokens[hash] })
	return token, token.ID != ""
}

// Tokens returns every token, by the hash of its secret.
func (r *Registry) Tokens() map[sandbox.Hash]Token {
	return read(r, func(s *state.State) map[sandbox.Hash]Token { return maps.Clone(s.Tokens) })
}

// AddToken records a token under the hash of its secret.
func (r *Registry) AddToken(hash sandbox.Hash, token Token) error {
	_, err := r.apply(state.Command{AddToken: &state.AddToken{Hash: hash, Token: token}})
	return err
}

// RevokeToken forgets a token.
func (r *Registry) RevokeToken(hash sandbox.Hash) error {
	_, err := r.apply(state.Command{RevokeToken: hash})
	return err
}

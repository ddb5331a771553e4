package placement

import (
	"context"

	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// Policies holds the settings of namespaces.
type Policies struct{ *LocalCopy }

// Get returns a namespace's settings, with every default filled in.
func (ps *Policies) Get(namespace string) Policy {
	ps.mu.RLock()
	defer ps.mu.RUnlock()
	if policy, ok := ps.policies[namespace]; ok {
		return policy
	}
	return ps.policies[""]
}

// Version returns a number that grows whenever a namespace's settings may have changed.
func (ps *Policies) Version() uint64 {
	ps.mu.RLock()
	defer ps.mu.RUnlock()
	return ps.policyChanges
}

// Set replaces a namespace's settings.
func (ps *Policies) Set(ctx context.Context, namespace string, policy Policy) error {
	return ps.client.announce(
		ctx,
		state.Command{Share: &state.Change{SetPolicy: &state.SetPolicy{Namespace: namespace, Policy: policy}}},
	)
}

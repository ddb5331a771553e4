package placement

import (
	"context"
	"fmt"
	"slices"

	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// SetCapabilities changes what this node offers, and returns once the node's copy of the cluster's state says so. It
// costs nothing when the cluster already knows.
func (r *Registry) SetCapabilities(ctx context.Context, capabilities []string) error {
	r.capabilities.Store(&capabilities)
	lease, _ := r.currentLease()
	if lease.Session == 0 || slices.Equal(r.Node(lease.Node).Capabilities, capabilities) {
		return nil // a node without a lease offers them when it asks for one
	}
	for _, n := range r.Nodes() {
		if n.Format < state.Format {
			return fmt.Errorf("node %q runs an earlier release; upgrade it, or restart this node", n.Name)
		}
	}
	return r.announce(ctx, state.Command{Offer: &state.Offer{Lease: lease, Capabilities: capabilities}})
}

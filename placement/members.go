package placement

import (
	"context"
	"fmt"
	"slices"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/consensus"
	"github.com/sandbar-edge/sandbar/placement/internal/gossip"
	"github.com/sandbar-edge/sandbar/placement/internal/plan"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// Members describes the cluster's nodes, reaches them, and changes which nodes belong to the cluster.
type Members struct {
	*process
	group  *consensus.Group
	gossip *gossip.Gossip
	client *leaderClient
	local  *LocalCopy
	lease  *Lease
	leader *leaderRole
}

// Self returns this node as it was configured, with the capabilities that it has now.
func (ms *Members) Self() Node {
	self := ms.cfg.Node
	self.Capabilities = *ms.lease.capabilities.Load()
	return self
}

// Mesh returns the connections to the other nodes.
func (ms *Members) Mesh() *mesh.Mesh { return ms.mesh }

// Nodes returns the cluster's nodes, by ID. The caller must not change the map.
func (ms *Members) Nodes() map[string]Node { return ms.local.nodes() }

// Node returns the node with the given ID, or the zero Node.
func (ms *Members) Node(id string) Node { return ms.local.node(id) }

// Context ends once this node has no further part in the cluster. It is the same context as Registry.Context.
func (ms *Members) Context() context.Context { return ms.ctx }

// LeaseContext returns a context that ends when a node is known to have lost the lease that it holds now. Calls to that
// node should run under the context, so that they do not wait for a dead node.
func (ms *Members) LeaseContext(node string) context.Context { return ms.local.leases.context(node) }

// QuorumContext returns a context that ends when this node has been unable to reach a quorum for some seconds. While
// the node is cut off, the context has already ended.
func (ms *Members) QuorumContext() context.Context { return ms.client.quorumContext() }

// SetLoad tells the other nodes how busy this node is.
func (ms *Members) SetLoad(load Load) { ms.gossip.SetLoad(load) }

// SetCapabilities changes what this node offers, and waits until the live nodes know. It sends nothing if the cluster
// already has the same list.
func (ms *Members) SetCapabilities(ctx context.Context, capabilities []string) error {
	ms.lease.capabilities.Store(&capabilities)
	lease, _ := ms.lease.current()
	if lease.Session == 0 || slices.Equal(ms.local.node(lease.Node).Capabilities, capabilities) {
		// A node without a lease sends its capabilities when it asks for a lease.
		return nil
	}
	for _, n := range ms.local.nodes() {
		if n.Format < state.Format {
			return fmt.Errorf("node %q runs an earlier release; upgrade it, or restart this node", n.Name)
		}
	}
	return ms.client.announce(ctx, state.Command{Offer: &state.Offer{Lease: lease, Capabilities: capabilities}})
}

// ServingIn returns the ID of a serving node that may hold data that is bound to a jurisdiction.
func (ms *Members) ServingIn(jurisdiction string) (string, error) {
	n, err := ms.chooseOwner(plan.Want{Spec: sandbox.Spec{Jurisdiction: jurisdiction}})
	return n.ID, err
}

// chooseOwner chooses among all nodes, and prefers this node's region.
func (ms *Members) chooseOwner(want plan.Want) (Node, error) {
	want.Near = ms.cfg.Node.Region
	return plan.Nodes(ms.Nodes()).Owner(want, ms.hint)
}

// hint returns what gossip says of a node. The load includes the sandboxes that this node has just placed there.
func (ms *Members) hint(id string) plan.Hint {
	member, answers := ms.gossip.Member(id)
	awake := float64(member.Load.Awake+1) + ms.local.leases.recentlyPlaced(id)
	return plan.Hint{
		Answers:   answers,
		Full:      member.Load.Full,
		Closed:    member.Load.Closed,
		RoundTrip: member.RoundTrip,
		Load:      awake / float64(max(member.Load.CapacityMB, 1)),
	}
}

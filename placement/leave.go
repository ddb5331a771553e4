package placement

import (
	"context"
	"errors"
	"slices"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// Drain has a node hand over its sandboxes, files and vote, or stop doing so. It
// does not wait for that.
func (r *Registry) Drain(ctx context.Context, name string, cancel bool) error {
	return r.announce(ctx, state.Command{Drain: &state.Drain{Name: name, Cancel: cancel}})
}

// Remove forgets a node for good. If the node is drained and running, it first
// calls stop with the node's ID.
func (r *Registry) Remove(ctx context.Context, name string, force bool, stop func(id string) error) error {
	c := state.Command{Remove: &state.Remove{Name: name, Force: force}}
	err := r.announce(ctx, c)
	if !errors.Is(err, state.NameInUse) {
		return err
	}
	if !force && !slices.ContainsFunc(r.Cluster(ctx).Nodes, func(m Member) bool { return m.Name == name && m.Drained }) {
		return sandbox.NodeBusy.Errorf(`node %q is still draining; "sandbar cluster drain %[1]s" waits for that`, name)
	} else if !r.quorumWithout(name) {
		return sandbox.NodeBusy.Errorf("without node %q too few voters would be up; bring the others back first", name)
	}
	for id, n := range r.Nodes() {
		if n.Name == name {
			if err := stop(id); err != nil {
				return err
			}
		}
	}
	if err = r.announce(ctx, c); errors.Is(err, state.NameInUse) {
		return sandbox.NodeBusy.Errorf("node %q has started again; stop it, and repeat this", name)
	}
	return err
}

// quorumWithout reports whether most voters have a lease, not counting one node.
func (r *Registry) quorumWithout(name string) bool {
	voters, live := r.leader.knownVoters(), 0
	for _, id := range voters {
		if n := r.Node(id); n.Live && n.Name != name {
			live++
		}
	}
	return live > len(voters)/2
}

// hopeless reports whether the other voters are known to have stopped, so that it is
// no use waiting for a quorum.
func (r *Registry) hopeless() bool {
	lease, _ := r.currentLease()
	return lease.Session == 0 || !r.quorumWithout("") || r.InTouch().Err() != nil
}

// StartLeaving tells the cluster to give this node no more sandboxes, and to take
// each of its own once that sleeps. From then on the node waits for the cluster only
// while it is in touch.
func (r *Registry) StartLeaving(ctx context.Context) {
	r.leaving.Store(true)
	r.lease.mu.Lock()
	r.lease.finished = true
	r.lease.mu.Unlock()
	if r.hopeless() {
		r.Abandon()
		return
	}
	context.AfterFunc(r.InTouch(), r.Abandon)
	lease, _ := r.currentLease()
	r.announce(ctx, state.Command{Leave: &lease})
	r.handOver()
}

// FinishLeaving gives up the lease. The node's sandboxes must be asleep.
func (r *Registry) FinishLeaving(ctx context.Context) {
	lease, _ := r.currentLease()
	hopeless := r.hopeless()
	r.lease.mu.Lock()
	r.lease.finished = true
	r.lease.mu.Unlock()
	if r.endLease(); !hopeless {
		r.announce(ctx, state.Command{End: &lease})
		r.handOver()
	}
}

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
	drained, voters, left := false, 0, 0
	for _, m := range r.Cluster(ctx).Nodes {
		drained = drained || m.Name == name && m.Drained
		if m.Voter {
			voters++
			if m.Name != name && m.Status != "dead" {
				left++
			}
		}
	}
	if !force && !drained {
		return sandbox.NodeBusy.Errorf(`node %q is still draining; "sandbar cluster drain %[1]s" waits for that`, name)
	}
	if left <= voters/2 {
		return sandbox.NodeBusy.Errorf("without node %q too few voters would be up; bring the others back first", name)
	}
	for id, n := range r.Nodes() {
		if n.Name == name {
			if err := stop(id); err != nil {
				return err
			}
		}
	}
	err = r.announce(ctx, c)
	if errors.Is(err, state.NameInUse) {
		return sandbox.NodeBusy.Errorf("node %q has started again; stop it, and repeat this", name)
	}
	return err
}

// Bequeathed records that this node, which drains, has handed over its logs.
func (r *Registry) Bequeathed(ctx context.Context) error {
	lease, _ := r.currentLease()
	return r.announce(ctx, state.Command{LogsHandedOff: &lease})
}

// hopeless reports whether the other voters are known to have stopped, so that it is
// no use waiting for a quorum.
func (r *Registry) hopeless() bool {
	lease, _ := r.currentLease()
	voters := r.leader.knownVoters()
	live := slices.DeleteFunc(slices.Clone(voters), func(id string) bool { return !r.Node(id).Live })
	return lease.Session == 0 || len(live) <= len(voters)/2 || r.InTouch().Err() != nil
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
	r.endLease()
	if !hopeless {
		r.announce(ctx, state.Command{End: &lease})
		r.handOver()
	}
}

package placement

import (
	"context"
	"errors"
	"slices"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// Drain tells a node to hand over its sandboxes, replicas and vote, or with cancel to stop doing so. It does not wait
// for the handover.
func (ms *Members) Drain(ctx context.Context, name string, cancel bool) error {
	return ms.client.announce(ctx, state.Command{Drain: &state.Drain{Name: name, Cancel: cancel}})
}

// Remove makes the cluster forget a node for good. If the node is drained and still running, Remove first calls stop
// with the node's ID.
func (ms *Members) Remove(ctx context.Context, name string, force bool, stop func(id string) error) error {
	c := state.Command{Remove: &state.Remove{Name: name, Force: force}}
	err := ms.client.announce(ctx, c)
	if !errors.Is(err, state.NameInUse) {
		return err
	}
	drained, voters, left := false, 0, 0
	for _, m := range ms.Status(ctx).Nodes {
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
	for id, n := range ms.local.nodes() {
		if n.Name == name {
			if err := stop(id); err != nil {
				return err
			}
		}
	}
	err = ms.client.announce(ctx, c)
	if errors.Is(err, state.NameInUse) {
		return sandbox.NodeBusy.Errorf("node %q has started again; stop it, and repeat this", name)
	}
	return err
}

// ReportLogsHandedOff records that this node, which is draining, has given its logs to another node.
func (ms *Members) ReportLogsHandedOff(ctx context.Context) error {
	lease, _ := ms.lease.current()
	return ms.client.announce(ctx, state.Command{LogsHandedOff: &lease})
}

// quorumIsGone reports whether a shutdown should skip waiting for the cluster. That is so if this node has no lease, is
// cut off, or knows that half of the voters have stopped.
func (ms *Members) quorumIsGone() bool {
	lease, _ := ms.lease.current()
	voters := ms.client.belief.knownVoters()
	live := slices.DeleteFunc(slices.Clone(voters), func(id string) bool { return !ms.local.node(id).Live })
	return lease.Session == 0 || len(live) <= len(voters)/2 || ms.client.quorumContext().Err() != nil
}

// StartLeaving begins a clean shutdown. The cluster gives this node no more sandboxes, and releases each of the node's
// sandboxes once it sleeps. If the node then loses its quorum, it abandons the cluster instead of waiting.
func (ms *Members) StartLeaving(ctx context.Context) {
	abandon := func() { ms.stop(sandbox.ErrShuttingDown) }
	ms.lease.leaving.Store(true)
	ms.lease.stopAsking()
	if ms.quorumIsGone() {
		abandon()
		return
	}
	context.AfterFunc(ms.client.quorumContext(), abandon)
	lease, _ := ms.lease.current()
	ms.client.announce(ctx, state.Command{Leave: &lease})
	ms.leader.handOver()
}

// FinishLeaving ends a clean shutdown by giving up the lease. The node's sandboxes must already be asleep.
func (ms *Members) FinishLeaving(ctx context.Context) {
	lease, _ := ms.lease.current()
	quorumIsGone := ms.quorumIsGone()
	ms.lease.stopAsking()
	ms.lease.end()
	if !quorumIsGone {
		ms.client.announce(ctx, state.Command{End: &lease})
		ms.leader.handOver()
	}
}

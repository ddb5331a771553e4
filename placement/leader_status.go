package placement

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/sandbar-edge/sandbar/placement/internal/plan"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

func (ld *leaderRole) serveStatus(context.Context, string, struct{}) (cluster Cluster, _ error) {
	// The voters are read before the barrier, so that the list is committed by the time it is reported.
	voters, learners := ld.group.Servers()
	if _, err := ld.group.Submit(); err != nil {
		return cluster, err
	}
	return ld.describe(voters, learners), nil
}

// describe builds the cluster's status from the state machine. Only the leader may call it.
func (ld *leaderRole) describe(voters, learners []string) (cluster Cluster) {
	var nodes plan.Nodes
	var groups []state.Group
	awake := map[string]int{}
	ld.group.Read(func(s *state.State) {
		nodes, groups, cluster.Sandboxes = maps.Clone(s.Nodes), s.Groups(), s.Sandboxes()
		for id := range nodes {
			awake[id] = len(s.Awake[id])
		}
	})
	cluster.Leader, cluster.Nodes = ld.cfg.Node.Name, describeNodes(nodes, voters)

	holds := map[string]int{}
	leaving := map[string]bool{}
	for _, group := range groups {
		want, _ := nodes.Replicas(group.Replicas, time.Now().Add(-ld.cfg.ReplaceAfter), false)
		for _, id := range slices.Concat(group.Replicas.Nodes, group.Replicas.Former) {
			holds[id] += group.Stores
			leaving[id] = leaving[id] || !slices.Contains(want.Nodes, id)
		}
		cluster.addShortage(nodes, group, len(want.Nodes))
	}
	slices.SortFunc(cluster.UnderReplicated, func(a, b Shortage) int {
		return cmp.Or(
			cmp.Compare(a.Copies, b.Copies),
			cmp.Compare(a.Wanted, b.Wanted),
			slices.Compare(a.WaitingFor, b.WaitingFor),
		)
	})
	settled := nodes.Voters(voters, learners, ld.cfg.Node.ID, time.Time{}) == plan.Step{}
	for id, n := range nodes {
		m := &cluster.Nodes[slices.IndexFunc(cluster.Nodes, func(m Member) bool { return m.Name == n.Name })]
		m.Replicas = holds[id]
		m.Drained = n.Draining && awake[id] == 0 && (n.LogsHandedOff || !n.Live) && !leaving[id] &&
			(settled || !m.Voter)
	}
	return cluster
}

func (c *Cluster) addShortage(nodes plan.Nodes, group state.Group, wanted int) {
	whole := nodes.CompleteCopies(group.Replicas)
	if whole >= wanted {
		return
	}
	short := Shortage{Sandboxes: group.Stores, Copies: whole, Wanted: wanted, WaitingFor: []string{}}
	for _, id := range group.Replicas.Nodes {
		if !nodes[id].Live || slices.Contains(group.Replicas.Behind, id) ||
			slices.Contains(group.Replicas.Unchecked, id) {
			short.WaitingFor = append(short.WaitingFor, cmp.Or(nodes[id].Name, id))
		}
	}
	for i, like := range c.UnderReplicated {
		if like.Copies == short.Copies && like.Wanted == wanted && slices.Equal(like.WaitingFor, short.WaitingFor) {
			c.UnderReplicated[i].Sandboxes += short.Sandboxes
			return
		}
	}
	c.UnderReplicated = append(c.UnderReplicated, short)
}

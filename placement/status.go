package placement

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/placement/internal/plan"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// A Cluster is the nodes, which of them leads, and what is short of copies.
type Cluster struct {
	Leader          string     `json:"leader" doc:"A node's name. Empty if this node cannot reach a quorum; the rest is then what it last knew"`
	Nodes           []Member   `json:"nodes" nullable:"false"`
	Sandboxes       int        `json:"sandboxes"`
	UnderReplicated []Shortage `json:"underReplicated" nullable:"false"`
}

// A Member is one node of a Cluster.
type Member struct {
	Name         string   `json:"name"`
	Region       string   `json:"region"`
	Jurisdiction string   `json:"jurisdiction,omitempty"`
	Status       string   `json:"status" enum:"alive,draining,dead"`
	Voter        bool     `json:"voter"`
	Release      string   `json:"release,omitempty" doc:"Of the build that it runs"`
	Address      string   `json:"address,omitempty" doc:"Where other nodes reach it"`
	Capabilities []string `json:"capabilities" nullable:"false"`
	Replicas     int      `json:"replicas" doc:"Sandboxes whose files it holds. A sandbox and its forks count once"`
	Awake        int      `json:"awake" doc:"Sandboxes, as gossip last had it"`
	Full         bool     `json:"full" doc:"Short of memory or disk, so that sandboxes go elsewhere"`
	RoundTripMs  float64  `json:"roundTripMs" doc:"From the node that answers; 0 if not known"`
	Drained      bool     `json:"drained" doc:"It is draining, and has handed over all that another node can take"`
}

// A Shortage is sandboxes that have fewer whole copies than they should.
type Shortage struct {
	Sandboxes  int      `json:"sandboxes" doc:"A sandbox and its forks count once"`
	Copies     int      `json:"copies"`
	Wanted     int      `json:"wanted"`
	WaitingFor []string `json:"waitingFor" nullable:"false" doc:"The nodes that are down, removed or catching up"`
}

var getStatus = mesh.Method[struct{}, Cluster]{Name: "status", Lane: mesh.Control}

// Cluster describes the cluster.
func (r *Registry) Cluster(ctx context.Context) Cluster {
	ctx, done := r.patient(ctx)
	defer done()
	nodes := r.Nodes()
	cluster, err := ask(ctx, r, getStatus, struct{}{}, callTimeout)
	if err != nil {
		cluster = Cluster{Nodes: members(nodes, r.leader.knownVoters())}
	}
	for id, n := range nodes {
		if i := slices.IndexFunc(cluster.Nodes, func(m Member) bool { return m.Name == n.Name }); i >= 0 && n.Live {
			m := &cluster.Nodes[i]
			heard, answers := r.gossip.Member(id)
			m.Awake, m.Full, m.RoundTripMs = heard.Load.Awake, heard.Load.Full, float64(
				heard.RoundTrip.Microseconds(),
			)/1000
			if err != nil && !answers {
				m.Status = "dead"
			}
		}
	}
	cluster.Nodes = append([]Member{}, cluster.Nodes...)
	cluster.UnderReplicated = append([]Shortage{}, cluster.UnderReplicated...)
	return cluster
}

func members(nodes map[string]Node, voters []string) (all []Member) {
	for _, n := range slices.SortedFunc(maps.Values(nodes), func(a, b Node) int {
		return cmp.Compare(a.Name, b.Name)
	}) {
		m := Member{
			Name:         n.Name,
			Region:       n.Region,
			Jurisdiction: n.Jurisdiction,
			Status:       "alive",
			Voter:        slices.Contains(voters, n.ID),
			Release:      n.Release,
			Address:      n.Address,
			Capabilities: n.Capabilities,
		}
		if !n.Live {
			m.Status = "dead"
		} else if !n.Serving() {
			m.Status = "draining"
		}
		all = append(all, m)
	}
	return all
}

func (r *Registry) serveStatus(context.Context, string, struct{}) (cluster Cluster, _ error) {
	voters, learners := r.group.Servers() // first, so that they are committed by the time they are told
	if _, err := r.group.Submit(); err != nil {
		return cluster, err
	}
	return r.describe(voters, learners), nil
}

// describe is for the leader.
func (r *Registry) describe(voters, learners []string) (cluster Cluster) {
	var nodes plan.Nodes
	var groups []state.Group
	awake := map[string]int{}
	r.group.Read(func(s *state.State) {
		nodes, groups, cluster.Sandboxes = maps.Clone(s.Nodes), s.Groups(), s.Sandboxes()
		for id := range nodes {
			awake[id] = len(s.Awake[id])
		}
	})
	cluster.Leader, cluster.Nodes = r.cfg.Node.Name, members(nodes, voters)

	holds := map[string]int{}
	leaving := map[string]bool{}
	for _, group := range groups {
		want, _ := nodes.Replicas(group.Replicas, time.Now().Add(-r.cfg.ReplaceAfter), false)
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
	settled := nodes.Voters(voters, learners, r.cfg.Node.ID, time.Time{}) == plan.Step{}
	for id, n := range nodes {
		m := &cluster.Nodes[slices.IndexFunc(cluster.Nodes, func(m Member) bool { return m.Name == n.Name })]
		m.Replicas = holds[id]
		m.Drained = n.Draining && awake[id] == 0 && (n.Bequeathed || !n.Live) && !leaving[id] && (settled || !m.Voter)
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

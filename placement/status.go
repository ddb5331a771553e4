package placement

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/sandbar-edge/sandbar/internal/mesh"
)

// A Cluster is the cluster's status: its nodes, its leader, and the sandboxes that are short of copies.
type Cluster struct {
	Leader          string     `json:"leader" doc:"The name of the leader. It is empty if the answering node cannot reach a quorum, and the other fields are then what that node last knew"`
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
	Release      string   `json:"release,omitempty" doc:"The release of Sandbar that the node runs"`
	Address      string   `json:"address,omitempty" doc:"The address at which other nodes reach the node"`
	Capabilities []string `json:"capabilities" nullable:"false"`
	Replicas     int      `json:"replicas" doc:"How many sandboxes have their files on the node. A sandbox and its forks count once"`
	Awake        int      `json:"awake" doc:"How many sandboxes are awake on the node, as gossip last reported"`
	Full         bool     `json:"full" doc:"Whether the node is short of memory or disk, so that sandboxes are placed elsewhere"`
	RoundTripMs  float64  `json:"roundTripMs" doc:"The round-trip time from the answering node, or 0 if it is not known"`
	Drained      bool     `json:"drained" doc:"Whether the node is draining and has handed over everything that another node can take"`
}

// A Shortage describes sandboxes that have fewer complete copies than they should.
type Shortage struct {
	Sandboxes  int      `json:"sandboxes" doc:"How many sandboxes are short of copies. A sandbox and its forks count once"`
	Copies     int      `json:"copies"`
	Wanted     int      `json:"wanted"`
	WaitingFor []string `json:"waitingFor" nullable:"false" doc:"The nodes that are down, removed or catching up"`
}

var getStatus = mesh.Method[struct{}, Cluster]{Name: "status", Lane: mesh.Control}

// Status describes the cluster as the leader sees it. Without a quorum, it returns what this node last knew.
func (ms *Members) Status(ctx context.Context) Cluster {
	ctx, done := ms.client.whileQuorum(ctx)
	defer done()
	nodes := ms.local.nodes()
	cluster, err := ask(ctx, ms.client, getStatus, struct{}{}, callTimeout)
	if err != nil {
		cluster = Cluster{Nodes: describeNodes(nodes, ms.client.belief.knownVoters())}
	}
	for id, n := range nodes {
		if i := slices.IndexFunc(cluster.Nodes, func(m Member) bool { return m.Name == n.Name }); i >= 0 && n.Live {
			m := &cluster.Nodes[i]
			heard, answers := ms.gossip.Member(id)
			m.Awake = heard.Load.Awake
			m.Full = heard.Load.Full
			m.RoundTripMs = float64(heard.RoundTrip.Microseconds()) / 1000
			if err != nil && !answers {
				m.Status = "dead"
			}
		}
	}
	cluster.Nodes = append([]Member{}, cluster.Nodes...)
	cluster.UnderReplicated = append([]Shortage{}, cluster.UnderReplicated...)
	return cluster
}

// describeNodes returns a Member for each node, sorted by name.
func describeNodes(nodes map[string]Node, voters []string) (all []Member) {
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

// Health is the cluster as this node knows it, without asking another.
type Health struct {
	Leads bool
	// Nodes counts the nodes by status.
	Nodes map[string]int
	// The remaining fields are 0 unless this node leads. UnderReplicated counts a sandbox and its forks once.
	Sandboxes, UnderReplicated, Voters, VotersUp int
}

// Health returns figures for metrics. On the leader of a large cluster, it takes a few milliseconds.
func (ms *Members) Health() Health {
	h := Health{Leads: ms.group.Leads(), Nodes: map[string]int{"alive": 0, "draining": 0, "dead": 0}}
	cluster := Cluster{Nodes: describeNodes(ms.local.nodes(), nil)}
	if h.Leads {
		cluster = ms.leader.describe(ms.group.Servers())
	}
	for _, m := range cluster.Nodes {
		h.Nodes[m.Status]++
		if m.Voter {
			h.Voters++
			if m.Status != "dead" {
				h.VotersUp++
			}
		}
	}
	for _, short := range cluster.UnderReplicated {
		h.UnderReplicated += short.Sandboxes
	}
	h.Sandboxes = cluster.Sandboxes
	return h
}

package placement

// Health is the cluster as this node knows it, without asking another.
type Health struct {
	Leads bool
	// Nodes counts them by status.
	Nodes map[string]int
	// The rest is 0 unless it leads. UnderReplicated counts a sandbox and its forks once.
	Sandboxes, UnderReplicated, Voters, VotersUp int
}

// Health takes some milliseconds on the leader of a large cluster.
func (r *Registry) Health() Health {
	h := Health{Leads: r.group.Leads(), Nodes: map[string]int{"alive": 0, "draining": 0, "dead": 0}}
	cluster := Cluster{Nodes: members(r.Nodes(), nil)}
	if h.Leads {
		cluster = r.describe(r.group.Servers())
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

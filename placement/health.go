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
	h, cluster := Health{Leads: r.group.Leads(), Nodes: map[string]int{"alive": 0, "draining": 0, "dead": 0}}, Cluster{Nodes: members(r.Nodes(), nil)}
	if h.Leads {
		cluster = r.describe(r.group.Servers())
	}
	for _, m := range cluster.Nodes {
		if h.Nodes[m.Status]++; m.Voter {
			if h.Voters++; m.Status != "dead" {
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

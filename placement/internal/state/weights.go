package state

// About how many bytes a record takes beside its spec, and each of its snapshots with a label of the largest size.
const recordWeight, snapshotWeight = 200, 350

func (c columns) weight() int64 {
	weight := recordWeight + len(c.spec.Value())
	if c.snapshots != nil {
		weight += snapshotWeight * len(*c.snapshots)
	}
	return int64(weight)
}

// Weight returns about how many bytes of the state a namespace's records take, and those of all namespaces.
func (s *State) Weight(namespace string) (own, total int64) {
	return s.weights[namespace], s.totalWeight
}

func (s *State) addWeight(namespace string, change int64) {
	s.totalWeight += change
	s.weights.Add(namespace, change)
}

// Growth returns the namespace whose records a command may add to, and about how many bytes it may add.
func (s *State) Growth(c Command) (namespace string, bytes int64) {
	if create := c.Create; create != nil && s.row(create.Key) == nil {
		spec := s.Policies[create.Namespace].WithDefaults().DefaultSpec.Merge(create.Spec)
		return create.Namespace, columns{spec: encodeSpec(spec)}.weight()
	} else if c.Act == nil || c.Act.Patch == nil && c.Act.Fork == nil && c.Act.Snapshot == nil {
		return "", 0
	}
	r := s.row(c.Act.Fence.Key)
	switch {
	case r == nil || r.ticket == c.Act.Ticket: // it will fail, or is a retry of what has been done
		return "", 0
	case c.Act.Snapshot != nil:
		return r.Namespace, snapshotWeight
	case c.Act.Fork != nil:
		return r.Namespace, columns{spec: r.spec}.weight()
	}
	spec, _ := c.Act.Patch.Apply(r.decodeSpec())
	growth := len(encodeSpec(spec).Value()) - len(r.spec.Value())
	if growth <= recordWeight { // as much as it takes to set a clock, or to lock the network
		return "", 0
	}
	return r.Namespace, int64(growth)
}

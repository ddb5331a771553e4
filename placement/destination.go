package placement

import (
	"errors"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/plan"
)

// Destination returns the ID of the node to which the sandbox would move: the named node, or a node in the region. That
// may be this node. With neither a name nor a region, it chooses another node that has room.
func (o *Owned) Destination(name, region string) (string, error) {
	record := o.Record()
	self := o.ownership.cfg.Node
	among := plan.Nodes{}
	for id, n := range o.ownership.local.nodes() {
		if n.Name == name || n.Region == region ||
			name+region == "" && id != self.ID && !o.ownership.members.hint(id).Full {
			among[id] = n
		}
	}
	if n, here := among[self.ID]; here && n.Serving() {
		return self.ID, nil
	}
	n, err := among.Owner(
		plan.Want{
			Spec:     record.Spec,
			Replicas: record.Replicas,
			Driver:   record.Driver,
			Linux:    record.Driver != "",
			Near:     self.Region,
		},
		o.ownership.members.hint,
	)
	where := "is in region"
	if name != "" {
		where = "is named"
	}
	switch {
	case len(among) == 0:
		err = sandbox.Unplaceable.Errorf("no node %s %.80q; GET /v1/cluster lists them", where, name+region)
	case errors.Is(err, sandbox.Unplaceable) && record.Driver != "":
		err = sandbox.Unplaceable.Errorf(
			"sandbox %q has a VM, which %s last ran, and no node that %s %q may take that; "+
				"GET /v1/cluster has their capabilities",
			record.Name,
			record.Driver,
			where,
			name+region,
		)
	case errors.Is(err, sandbox.Unplaceable) && record.Spec.Jurisdiction != "" && record.Replicas.Bucket == "":
		err = sandbox.Unplaceable.Errorf(
			"sandbox %q is bound to jurisdiction %q, and no node there %s %q",
			record.Name,
			record.Spec.Jurisdiction,
			where,
			name+region,
		)
	}
	return n.ID, err
}

// LinuxNode returns the ID of a node that can start the sandbox's VM.
func (o *Owned) LinuxNode() (string, error) {
	record := o.Record()
	want := plan.Want{Spec: record.Spec, Replicas: record.Replicas, Driver: record.Driver, Linux: true}
	n, err := o.ownership.members.chooseOwner(want)
	return n.ID, err
}

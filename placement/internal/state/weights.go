package state

import (
	"encoding/json"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// About how many bytes a record takes beside its spec, and each of its snapshots with a label of the largest size.
const recordWeight, snapshotWeight = 200, 350

func (c columns) weight() int64 {
	weight := recordWeight + len(c.spec.Value())
	if c.snapshots != nil {
		weight += snapshotWeight * len(*c.snapshots)
	}
	return int64(weight)
}

// weightOf is for a secret or a template.
func weightOf(item any) int64 {
	encoded, _ := json.Marshal(item)
	return int64(len(encoded))
}

// weighChange returns the namespace of the secret or the template that a change names. It also returns the weight
// that the item has now, and the weight that the change asks for.
func (s *State) weighChange(c Change) (namespace string, now, asked int64) {
	if set := c.SetSecret; set != nil {
		if secret, exists := s.Secrets[set.Namespace][set.Secret.Name]; exists {
			now = weightOf(secret)
		}
		if len(set.Secret.Value) > 0 {
			asked = weightOf(set.Secret)
		}
		return set.Namespace, now, asked
	}
	if set := c.SetTemplate; set != nil && set.Template != nil {
		hasID := func(t *sandbox.StoredTemplate) bool { return t.ID == set.Template.ID }
		if template := s.FindTemplate(set.Template.Namespace, hasID); template != nil {
			now = weightOf(template)
		}
		if !set.Remove {
			asked = weightOf(set.Template)
		}
		return set.Template.Namespace, now, asked
	}
	return "", 0, 0
}

// weighShared adds the weights of all secrets and templates, for a state that has just been read.
func (s *State) weighShared() {
	for namespace, secrets := range s.Secrets {
		for _, secret := range secrets {
			s.addWeight(namespace, weightOf(secret))
		}
	}
	for namespace, templates := range s.Templates {
		for _, template := range templates {
			s.addWeight(namespace, weightOf(template))
		}
	}
}

// Weight returns about how many bytes of the state a namespace's sandboxes, secrets and templates take, and those of
// all namespaces.
func (s *State) Weight(namespace string) (own, total int64) {
	return s.weights[namespace], s.totalWeight
}

func (s *State) addWeight(namespace string, change int64) {
	s.totalWeight += change
	s.weights.Add(namespace, change)
}

// Growth returns the namespace whose records a command may add to, and about how many bytes it may add.
func (s *State) Growth(c Command) (namespace string, bytes int64) {
	if c.Share != nil {
		namespace, now, asked := s.weighChange(*c.Share)
		if now > 0 && asked-now <= recordWeight { // so that a secret can always be rotated
			return "", 0
		}
		return namespace, max(asked-now, 0)
	}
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

package state

import (
	"encoding/json"
	"slices"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// About how many bytes a record takes beside its spec, each of its snapshots with a label of the largest size, and
// each of its exposed ports.
const recordWeight, snapshotWeight, portWeight = 200, 350, 64

func (c columns) weight() int64 {
	weight := recordWeight + len(c.spec.Value())
	if c.snapshots != nil {
		weight += snapshotWeight * len(*c.snapshots)
	}
	if c.extras != nil {
		weight += portWeight * len(c.extras.Ports)
	}
	return int64(weight)
}

func encodedSize(value any) int64 {
	encoded, _ := json.Marshal(value)
	return int64(len(encoded))
}

// weightOf returns about how many bytes a secret or a template takes. It rounds up, so that a namespace that has its
// share can usually still replace a secret with one of about the same length.
func weightOf(item any) int64 {
	const step = 256
	return (encodedSize(item) + step - 1) / step * step
}

// bulkOf returns the size of those parts of a spec that can be large.
func bulkOf(spec sandbox.Spec) int64 {
	bulk := sandbox.Spec{Env: spec.Env, Labels: spec.Labels}
	if spec.Network != nil && len(spec.Network.Rules) > 0 {
		bulk.Network = &sandbox.Network{Rules: spec.Network.Rules}
	}
	return encodedSize(bulk)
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
		return namespace, max(asked-now, 0)
	}
	if create := c.Create; create != nil && s.row(create.Key) == nil {
		spec := s.Policies[create.Namespace].WithDefaults().DefaultSpec.Merge(create.Spec)
		return create.Namespace, columns{spec: encodeSpec(spec)}.weight()
	}
	if c.Act == nil || c.Act.Patch == nil && c.Act.Fork == nil && c.Act.Snapshot == nil && c.Act.Expose == nil {
		return "", 0
	}
	r := s.row(c.Act.Fence.Key)
	switch {
	case r == nil || r.ticket == c.Act.Ticket: // it will fail, or is a retry of what has been done
		return "", 0
	case c.Act.Snapshot != nil:
		return r.Namespace, snapshotWeight
	case c.Act.Expose != nil:
		if slices.ContainsFunc(r.readExtras().Ports, func(p sandbox.Exposed) bool {
			return p.Port == c.Act.Expose.Port
		}) {
			return "", 0 // a public port can always be made private
		}
		return r.Namespace, portWeight
	case c.Act.Fork != nil:
		spec, _ := c.Act.Fork.Patch.Apply(r.decodeSpec())
		return r.Namespace, columns{spec: encodeSpec(spec)}.weight()
	}
	// The other fields are small, so a namespace that has its share can still set a clock or lock the network.
	spec, _ := c.Act.Patch.Apply(r.decodeSpec())
	return r.Namespace, max(bulkOf(spec)-bulkOf(r.decodeSpec()), 0)
}

package state

import (
	"encoding/json"
	"slices"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// These are the approximate sizes in bytes of a record without its spec, of one snapshot with the longest label, and of
// one exposed port.
const bytesPerRecord, bytesPerSnapshot, bytesPerPort = 200, 350, 64

func (c columns) size() int64 {
	size := bytesPerRecord + len(c.spec.Value())
	if c.snapshots != nil {
		size += bytesPerSnapshot * len(*c.snapshots)
	}
	if c.extras != nil {
		size += bytesPerPort * len(c.extras.Ports)
	}
	return int64(size)
}

func encodedSize(value any) int64 {
	encoded, _ := json.Marshal(value)
	return int64(len(encoded))
}

// itemSize returns about how many bytes a secret or a template takes. It rounds up, so that a namespace that has used
// its share can usually still replace a secret with another of about the same length.
func itemSize(item any) int64 {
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

// measureChange returns the namespace of the secret or template that a change names, the item's present size, and the
// size that the change would give it.
func (s *State) measureChange(c Change) (namespace string, now, asked int64) {
	if set := c.SetSecret; set != nil {
		if secret, exists := s.Secrets[set.Namespace][set.Secret.Name]; exists {
			now = itemSize(secret)
		}
		if len(set.Secret.Value) > 0 {
			asked = itemSize(set.Secret)
		}
		return set.Namespace, now, asked
	}
	if set := c.SetTemplate; set != nil && set.Template != nil {
		hasID := func(t *sandbox.StoredTemplate) bool { return t.ID == set.Template.ID }
		if template := s.FindTemplate(set.Template.Namespace, hasID); template != nil {
			now = itemSize(template)
		}
		if !set.Remove {
			asked = itemSize(set.Template)
		}
		return set.Template.Namespace, now, asked
	}
	return "", 0, 0
}

// measureShared counts the sizes of all secrets and templates, in a state that was just read from a snapshot.
func (s *State) measureShared() {
	for namespace, secrets := range s.Secrets {
		for _, secret := range secrets {
			s.addRecordBytes(namespace, itemSize(secret))
		}
	}
	for namespace, templates := range s.Templates {
		for _, template := range templates {
			s.addRecordBytes(namespace, itemSize(template))
		}
	}
}

// RecordBytes returns about how many bytes a namespace's sandboxes, secrets and templates take in the state, and the
// total of all namespaces.
func (s *State) RecordBytes(namespace string) (own, total int64) {
	return s.recordBytes[namespace], s.totalRecordBytes
}

func (s *State) addRecordBytes(namespace string, change int64) {
	s.totalRecordBytes += change
	s.recordBytes.Add(namespace, change)
}

// Growth returns the namespace whose records a command may add to, and about how many bytes it may add.
func (s *State) Growth(c Command) (namespace string, bytes int64) {
	if c.Share != nil {
		namespace, now, asked := s.measureChange(*c.Share)
		return namespace, max(asked-now, 0)
	}
	if create := c.Create; create != nil && s.row(create.Key) == nil {
		spec := s.Policies[create.Namespace].WithDefaults().DefaultSpec.Merge(create.Spec)
		return create.Namespace, columns{spec: encodeSpec(spec)}.size()
	}
	if c.Act == nil || c.Act.Patch == nil && c.Act.Fork == nil && c.Act.Snapshot == nil && c.Act.Expose == nil {
		return "", 0
	}
	r := s.row(c.Act.Fence.Key)
	switch {
	case r == nil || r.serial == c.Act.Serial:
		// The command will fail, or is a retry that changes nothing.
		return "", 0
	case c.Act.Snapshot != nil:
		return r.Namespace, bytesPerSnapshot
	case c.Act.Expose != nil:
		if slices.ContainsFunc(r.readExtras().Ports, func(p sandbox.Exposed) bool {
			return p.Port == c.Act.Expose.Port
		}) {
			// Changing an exposed port is free, so a public port can always be made private.
			return "", 0
		}
		return r.Namespace, bytesPerPort
	case c.Act.Fork != nil:
		spec, _ := c.Act.Fork.Patch.Apply(r.decodeSpec())
		return r.Namespace, columns{spec: encodeSpec(spec)}.size()
	}
	// Only the large fields count, so a namespace that has used its share can still set a timer or lock the network.
	spec, _ := c.Act.Patch.Apply(r.decodeSpec())
	return r.Namespace, max(bulkOf(spec)-bulkOf(r.decodeSpec()), 0)
}

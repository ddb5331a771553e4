package state

import (
	"slices"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// Has reports whether a node has a capability.
func (n Node) Has(capability string) bool { return slices.Contains(n.Capabilities, capability) }

// Boots reports whether the node can start a sandbox's VM. Driver is the driver that last ran the VM, or "".
func (n Node) Boots(spec sandbox.Spec, driver string) bool {
	return n.Has(sandbox.RunsVMs) &&
		(spec.Isolation != "hardware" || n.Has(sandbox.HasHardware)) &&
		(driver != "" || spec.TemplateVersion != 0 || n.Has(sandbox.HasTemplate(spec.Template))) &&
		(driver == "" || driver == "gvisor" || n.Has(sandbox.HasKernel))
}

// Runs reports whether the node can own a sandbox with this spec. A spec that keeps all code in a VM needs a node that
// can start the VM.
func (n Node) Runs(spec sandbox.Spec) bool { return !spec.AllInVM() || n.Boots(spec, "") }

// NoTier is the error for a spec whose VM no node can start.
func NoTier(spec sandbox.Spec) error {
	if spec.Isolation == "hardware" {
		return sandbox.NotSetUp(
			`isolation "hardware" needs a microVM of template %q on KVM, which is not to be had; `+
				`run "sandbar doctor" on a node, or use isolation "process"`,
			spec.Template,
		)
	}
	return sandbox.NotSetUp(
		`the sandbox needs a microVM of template %q, which is not to be had; `+
			`run "sandbar setup" and "sandbar doctor" on a node`,
		spec.Template,
	)
}

// expose removes the port numbered remove. If add is set, it also adds that port, or changes whether it is public.
func (r *row) expose(add *sandbox.Exposed, remove int) error {
	ports := slices.DeleteFunc(slices.Clone(r.readExtras().Ports), func(p sandbox.Exposed) bool {
		return p.Port == remove
	})
	if add != nil {
		i, found := slices.BinarySearchFunc(ports, add.Port, func(p sandbox.Exposed, port int) int {
			return p.Port - port
		})
		switch {
		case found:
			ports[i].Public = add.Public
		case len(ports) == maxPorts:
			return sandbox.LimitReached.Errorf(
				"sandbox %q has its limit of %d exposed ports; remove some",
				r.Name,
				maxPorts,
			)
		default:
			ports = slices.Insert(ports, i, *add)
		}
	}
	r.editExtras().Ports = ports
	return nil
}

// findByPreview returns the sandbox with the given ID, or nil unless the sandbox has an exposed port.
func (s *State) findByPreview(id string) *Record {
	if key, exposed := s.previews[id]; exposed {
		return s.Record(key)
	}
	return nil
}

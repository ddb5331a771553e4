package sandbox

// These are the capabilities of a node that placement uses when it chooses an owner.
const (
	RunsIsolates = "isolate"
	RunsVMs      = "vm"
	// HasHardware says that KVM isolates the node's guests.
	HasHardware = "vm:hardware"
	// HasKernel says that the node's guests run a real Linux kernel. A VM that has run on such a node never moves to a
	// node without this capability, because its files may rely on extended attributes or setuid programs.
	HasKernel = "vm:kernel"
)

// HasDriver and HasTemplate return the capability of a node that has the named driver or template.
func HasDriver(name string) string   { return "vm:" + name }
func HasTemplate(name string) string { return "template:" + name }

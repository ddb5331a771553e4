package sandbox

// The capabilities of a node that placement acts on.
const (
	RunsIsolates = "isolate"
	RunsVMs      = "vm"
	// HasHardware says that KVM isolates its guests.
	HasHardware = "vm:hardware"
	// HasKernel says that its guests run Linux. A VM that has run there never goes to a node without it,
	// since its files may rely on extended attributes or setuid programs.
	HasKernel = "vm:kernel"
)

// HasDriver and HasTemplate name more.
func HasDriver(name string) string   { return "vm:" + name }
func HasTemplate(name string) string { return "template:" + name }

package sandbox

// The capabilities of a node that placement acts on.
const (
	RunsIsolates = "isolate"
	RunsVMs      = "vm"
	// HasHardware says that KVM isolates its guests.
	HasHardware = "vm:hardware"
	// HasKernel says that its guests run Linux. A disk that such a guest has written is not
	// safe for a node without it, whose host would have to mount that.
	HasKernel = "vm:kernel"
)

// HasDriver and HasTemplate name more.
func HasDriver(name string) string   { return "vm:" + name }
func HasTemplate(name string) string { return "template:" + name }

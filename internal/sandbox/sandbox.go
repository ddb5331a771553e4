// Package sandbox holds the types and errors that every part of Sandbar shares. The packages in the middle of the
// program, such as placement, storage and vms, do not import each other, so they meet through these types.
//
// A Key names a sandbox, and a Spec holds its settings. A Run, an Exec and a Build are requests, and each has a Check
// method that refuses bad input. Workspace and Tree are the interfaces to a sandbox's files. An Error is a failure that
// a user may see, and its Code is part of the API.
package sandbox

import (
	"regexp"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// DefaultNamespace is the namespace of the admin token.
const DefaultNamespace = "default"

// ImageNamespace is the hidden namespace of the shared images. Each base snapshot, image and layer is stored there as a
// sandbox with one file, and is therefore replicated and repaired like any other sandbox. No token can open this
// namespace.
const ImageNamespace = "_shelf"

const maxNameBytes = 256

// A Key names a sandbox within the cluster.
type Key struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// CheckName refuses a name that a sandbox cannot have.
func CheckName(name string) error {
	switch {
	case name == "" || len(name) > maxNameBytes:
		return Invalid.Errorf("a sandbox name takes 1 to %d bytes, and this one has %d", maxNameBytes, len(name))
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		return Invalid.Errorf("sandbox name %q must be UTF-8 without control characters", name)
	case name == "." || name == "..":
		return Invalid.Errorf("%q cannot be a sandbox name; choose another", name)
	}
	return nil
}

var namespacePattern = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,62}$`)

// CheckOptionalName is CheckName for a field that may be left empty.
func CheckOptionalName(name string) error {
	if name == "" {
		return nil
	}
	return CheckName(name)
}

// CheckNamespace refuses a name that a namespace cannot have.
func CheckNamespace(name string) error {
	if !namespacePattern.MatchString(name) {
		return Invalid.Errorf(
			"namespace %.80q must be 1 to 63 lower-case letters, digits, dots, hyphens or underscores, "+
				"and start with a letter or digit",
			name,
		)
	}
	return nil
}

// State is where a sandbox is in its lifecycle.
type State string

const (
	Starting State = "starting"
	Running  State = "running"
	Sleeping State = "sleeping"
	Failed   State = "failed"
)

// Sandbox is what a client sees of a sandbox.
type Sandbox struct {
	ID          string    `json:"id" doc:"An opaque ID that is never reused"`
	Name        string    `json:"name"`
	State       State     `json:"state" enum:"starting,running,sleeping,failed"`
	AwakeReason string    `json:"awakeReason" doc:"Why the sandbox is awake: run, exec, request, keepAwake or idle. It is empty while the sandbox sleeps"`
	Node        string    `json:"node" doc:"The node that owns the sandbox. A sleeping sandbox may go to another node when it is next used"`
	Region      string    `json:"region"`
	Epoch       uint64    `json:"epoch" doc:"A counter that rises whenever another node process takes ownership of the sandbox"`
	Generation  uint64    `json:"generation" doc:"A counter that rises whenever the sandbox loses variables or processes"`
	Driver      string    `json:"driver,omitempty" enum:"firecracker,qemu,gvisor" doc:"The driver that last ran the sandbox's VM, if the sandbox has had a VM"`
	Notice      string    `json:"notice,omitempty" doc:"Why the VM last lost its processes, or why the files are not being saved. It is set only while the sandbox is awake"`
	Copies      int       `json:"copies" doc:"How many live nodes hold all of the sandbox's files. A bucket counts as one node"`
	Spec        Spec      `json:"spec"`
	CreatedAt   time.Time `json:"createdAt"`

	NetworkPinned bool `json:"networkPinned,omitempty" doc:"Whether the network policy has been set since the sandbox was created. An SDK's spec does not overwrite a pinned policy"`
}

// A Snapshot is a saved state of a workspace.
type Snapshot struct {
	ID        string    `json:"id"`
	Label     string    `json:"label"`
	CreatedAt time.Time `json:"createdAt"`
	Bytes     int64     `json:"bytes"`
}

// Metrics are the resources that a sandbox uses at one moment. A sleeping sandbox uses none.
type Metrics struct {
	Time        time.Time `json:"time"`
	CPUMs       float64   `json:"cpuMs" doc:"The processor time of the sandbox's runs since the sandbox woke, plus that of its VM since the VM last started"`
	MemoryBytes int64     `json:"memoryBytes" doc:"The memory that the VM uses now, plus the memory that the isolate used after its last run"`
}

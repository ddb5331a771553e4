package sandbox

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Builder is the template in which Dockerfiles are built.
const Builder = "builder"

// BuiltIn lists the templates that "sandbar setup" builds. No namespace may use these names for its own templates.
var BuiltIn = []string{"base", "browser", Builder, "code-interpreter", "docker", "polyglot"}

var templateName = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,62}$`)

// CheckTemplateName refuses a name that a namespace's own template cannot have.
func CheckTemplateName(name string) error {
	if !templateName.MatchString(name) {
		return Invalid.Errorf(
			"%.80q cannot be a template's name; use up to 63 lower-case letters, digits, dots, "+
				"hyphens and underscores, and start with a letter or a digit",
			name,
		)
	}
	if slices.Contains(BuiltIn, name) {
		return Invalid.Errorf("the template %q is built in; choose another name", name)
	}
	return nil
}

// A Template is one version of a template that a namespace has built.
type Template struct {
	Name         string            `json:"name"`
	Version      int               `json:"version"`
	State        string            `json:"state" enum:"building,ready"`
	Source       string            `json:"source" doc:"What the version was built from: the image's reference, the archive's path, or the word Dockerfile"`
	Digest       string            `json:"digest" doc:"The digest of the image's configuration, which Docker calls the image ID"`
	Bytes        int64             `json:"bytes" doc:"The size of the template's layers and hot snapshot, before compression"`
	Jurisdiction string            `json:"jurisdiction,omitempty" doc:"The jurisdiction in which the template and its sandboxes must stay"`
	Size         string            `json:"size,omitempty" doc:"The default VM size of the template's new sandboxes"`
	Env          map[string]string `json:"env,omitempty"`
	User         string            `json:"user"`
	Workdir      string            `json:"workdir"`
	Application
	Driver    string    `json:"driver,omitempty" doc:"The driver that took the template's hot snapshot, if the template has a hot snapshot"`
	CreatedAt time.Time `json:"createdAt"`
}

// The states of a Template.
const (
	Building = "building"
	Built    = "ready"
)

// An Application is the program that starts in every sandbox of a template.
type Application struct {
	Start *Exec      `json:"start,omitempty" doc:"The command that starts the application in the background. If only ready is given, the image's ENTRYPOINT and CMD are used"`
	Ready *Readiness `json:"ready,omitempty"`
}

// A Readiness says when an application has started. Each part that is given must hold.
type Readiness struct {
	Port      int      `json:"port,omitempty" minimum:"1" maximum:"65535" doc:"The application is ready when this TCP port accepts connections"`
	Command   string   `json:"command,omitempty" doc:"A shell command that is repeated until it exits with 0"`
	Argv      []string `json:"argv,omitempty" maxItems:"256" doc:"A program and its arguments, in place of command"`
	TimeoutMs int64    `json:"timeoutMs,omitempty" minimum:"1" maximum:"1800000" doc:"How long the application may take to become ready. The default is 120,000"`
}

// Probe returns the command that tests for readiness, or nil.
func (r *Readiness) Probe() *Exec {
	if r.Command == "" && len(r.Argv) == 0 {
		return nil
	}
	return &Exec{Command: r.Command, Argv: r.Argv}
}

// Timeout returns how long the application may take to become ready.
func (r *Readiness) Timeout() time.Duration {
	return time.Duration(cmp.Or(r.TimeoutMs, 120_000)) * time.Millisecond
}

// ImageWorkspace is where a guest finds the files that its image had under Root. The workspace is mounted over Root.
const ImageWorkspace = "/.sandbar/workspace"

// An Owner is the user and the group of a file.
type Owner struct{ UID, GID uint32 }

// DefaultOwner is the user of the built-in templates.
var DefaultOwner = Owner{1000, 1000}

// A StoredTemplate is the cluster's record of a template version. It is never changed in place.
type StoredTemplate struct {
	Template
	Namespace string `json:"namespace"`
	// ID is random. It names the shared images that belong to this version alone.
	ID     string  `json:"id"`
	Layers []Layer `json:"layers"`
	Owner  Owner   `json:"owner"`
	// HotSnapshot names the version's hot snapshot. A driver whose key equals HotSnapshotKey can restore the snapshot.
	HotSnapshot      string `json:"seed,omitempty"`
	HotSnapshotKey   string `json:"seedKey,omitempty"`
	HotSnapshotBytes int64  `json:"seedBytes,omitempty"`
	// StartSandbox names the sandbox in which the build starts the application. No other sandbox may use the version
	// while it is building. An unfinished version is removed after Deadline.
	StartSandbox string    `json:"trial,omitempty"`
	Deadline     time.Time `json:"deadline,omitzero"`
}

// A Layer is a tar archive among the shared images. A namespace stores a layer once, however many versions use it.
type Layer struct {
	ID    string `json:"id"`
	Bytes int64  `json:"bytes"`
}

// Scope returns the prefix of the names under which one part of the template is stored among the shared images. A part
// is a layer's ID, or the template's own ID.
func (t *StoredTemplate) Scope(part string) string { return t.Namespace + "/" + part }

// Has reports whether a part is the template's own ID, or the ID of one of its layers.
func (t *StoredTemplate) Has(part string) bool {
	return t.ID == part || slices.ContainsFunc(t.Layers, func(l Layer) bool { return l.ID == part })
}

// SplitScope returns the namespace and the part of a scope, or of a shared image's name. The part is empty if the image
// belongs to no template.
func SplitScope(name string) (namespace, part string) {
	namespace, part, _ = strings.Cut(name, "/")
	part, _, _ = strings.Cut(part, "/")
	return namespace, part
}

// FileOwner returns the owner of the files that the node creates in a workspace. The template may be nil.
func (t *StoredTemplate) FileOwner() Owner {
	if t == nil {
		return DefaultOwner
	}
	return t.Owner
}

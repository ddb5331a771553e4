package sandbox

import (
	"cmp"
	"encoding/json"
	"time"
)

// maxApplicationBytes is small because every node holds every template's Application in memory.
const maxApplicationBytes = 32 << 10

// A Build asks for a new version of a template, from an image, an archive or a Dockerfile.
type Build struct {
	Image      string            `json:"image,omitempty" maxLength:"512" doc:"A reference to an image in a registry. With archive, the tag of the image to choose from the archive"`
	Archive    string            `json:"archive,omitempty" maxLength:"4096" doc:"The path of an OCI layout or of the output of docker save, in the sandbox that the field sandbox names"`
	Dockerfile string            `json:"dockerfile,omitempty" doc:"The text of a Dockerfile"`
	Sandbox    string            `json:"sandbox,omitempty" doc:"The name of the sandbox that holds the archive or the build context"`
	Context    string            `json:"context,omitempty" maxLength:"4096" doc:"The directory that the Dockerfile copies from, in the sandbox that the field sandbox names. The default is /workspace"`
	Args       map[string]string `json:"args,omitempty" doc:"Values for the Dockerfile's ARG instructions"`
	Target     string            `json:"target,omitempty" maxLength:"256" doc:"The stage of the Dockerfile to build"`
	Registries []Registry        `json:"registries,omitempty" maxItems:"16"`
	Network    *Network          `json:"network,omitempty" doc:"What the build may reach. The default preset is open for pulling an image, and balanced for a Dockerfile and for the start command"`
	Application
	Size         string `json:"size,omitempty" enum:"nano,xs,s,m,l,xl" doc:"The VM size of the template's hot snapshot, which is also the default size of the template's sandboxes"`
	BuilderSize  string `json:"builderSize,omitempty" enum:"nano,xs,s,m,l,xl" doc:"The size of the VM that builds a Dockerfile. The default is m"`
	Jurisdiction string `json:"jurisdiction,omitempty" maxLength:"64" doc:"The jurisdiction in which the template must stay. The default comes from the sandbox that the field sandbox names, or from the namespace's default spec"`
	TimeoutMs    int64  `json:"timeoutMs,omitempty" minimum:"1" maximum:"86400000" doc:"The time limit for the whole build. The default is one hour"`
}

// A Registry is a container registry from which a build may pull.
type Registry struct {
	Host      string `json:"host" maxLength:"300" doc:"The registry's host, as an image reference spells it, such as ghcr.io or registry.example.com:5000"`
	User      string `json:"user,omitempty" maxLength:"256"`
	Secret    string `json:"secret,omitempty" maxLength:"64" doc:"The name of the secret that holds the user's password"`
	PlainHTTP bool   `json:"plainHttp,omitempty" doc:"Whether to reach the registry without TLS"`
}

// Timeout returns how long the whole build may take.
func (b *Build) Timeout() time.Duration {
	return time.Duration(cmp.Or(b.TimeoutMs, 3_600_000)) * time.Millisecond
}

// Check refuses a build that is malformed.
func (b *Build) Check() error {
	switch {
	case (b.Dockerfile == "") == (b.Image == "" && b.Archive == ""):
		return Invalid.Errorf(
			"give an image, an archive or a dockerfile to build the template from, and not two of them",
		)
	case b.Sandbox == "" && b.Archive+b.Context != "":
		return Invalid.Errorf("archive and context are paths in a sandbox; upload them to one, and name it in sandbox")
	case b.Dockerfile == "" &&
		(b.Context+b.Target+b.BuilderSize != "" || len(b.Args) > 0 || b.Sandbox != "" && b.Archive == ""):
		return Invalid.Errorf(
			"context, args, target and builderSize are for a dockerfile, and sandbox for that or an archive",
		)
	}
	for _, r := range b.Registries {
		if (r.User == "") != (r.Secret == "") {
			return Invalid.Errorf("registry %q needs both a user and a secret, or neither", r.Host)
		}
	}
	return cmp.Or(b.Application.Check(), checkMap("args", b.Args, maxEnvBytes), CheckName(cmp.Or(b.Sandbox, "any")))
}

// Check refuses an application that is malformed.
func (a Application) Check() error {
	switch text, _ := json.Marshal(a); {
	case a.Start != nil && a.Ready == nil, a.Ready != nil && a.Ready.Port == 0 && a.Ready.Probe() == nil:
		return Invalid.Errorf("say when the application is ready, by a port or a command")
	case a.Start != nil && (len(a.Start.Input()) > 0 || a.Start.TimeoutMs != 0):
		return Invalid.Errorf("start takes no stdin and no timeoutMs")
	case len(text) > maxApplicationBytes:
		return TooLarge.Errorf(
			"start and ready take more than %d KiB; put a script in the image",
			maxApplicationBytes>>10,
		)
	}
	for _, e := range a.Commands() {
		if err := e.Check(); err != nil {
			return err
		}
	}
	return nil
}

// Commands returns the application's start command and readiness command, leaving out any that is not set.
func (a Application) Commands() (all []*Exec) {
	if a.Start != nil {
		all = append(all, a.Start)
	}
	if a.Ready != nil && a.Ready.Probe() != nil {
		all = append(all, a.Ready.Probe())
	}
	return all
}

package e2b

import (
	"cmp"
	"errors"
	"maps"
	"regexp"
	"strconv"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/feature/sandboxes"
)

// builtInTemplates maps the names of E2B's own templates to Sandbar's.
var builtInTemplates = map[string]string{"base": "base", "code-interpreter-v1": "code-interpreter"}

var templateName = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,62}$`)

type createRequest struct {
	// TemplateID names a template or a snapshot.
	TemplateID         string
	Timeout            *uint32
	CPUCount, MemoryMB int64
	Metadata, EnvVars  map[string]string
	AutoPause          bool
	AutoPauseMemory    *bool
	AutoResume         struct{ Enabled bool }
	Internet           *bool `json:"allow_internet_access"`
	Network            struct {
		egress
		AllowPublicTraffic *bool
	}
	// Secure is accepted and ignored, since every sandbox requires its access token.
	Secure bool
}

func trueByDefault(given *bool) bool { return given == nil || *given }

// spec translates all of the request but its template.
func (want createRequest) spec() (spec sandbox.Spec, err error) {
	spec = timeoutSpec(want.Timeout, want.AutoPause)
	spec.Env = want.EnvVars
	spec.SleepMode = "disk"
	if trueByDefault(want.AutoPauseMemory) {
		spec.SleepMode = "memory"
	}
	if spec.Labels, err = want.labels(); err != nil {
		return spec, err
	}
	if spec.Size, err = want.size(); err != nil {
		return spec, err
	}
	spec.Network, err = want.Network.network(trueByDefault(want.Internet))
	return spec, err
}

func (want createRequest) labels() (map[string]string, error) {
	for key := range want.Metadata {
		if strings.HasPrefix(key, ownLabelPrefix) {
			const format = "metadata has %.80q; keys that start with %q are Sandbar's own"
			return nil, sandbox.Invalid.Errorf(format, key, ownLabelPrefix)
		}
	}
	labels := map[string]string{
		templateLabel:   want.TemplateID,
		autoPauseLabel:  strconv.FormatBool(want.AutoPause),
		autoResumeLabel: strconv.FormatBool(want.AutoResume.Enabled),
		publicLabel:     strconv.FormatBool(trueByDefault(want.Network.AllowPublicTraffic)),
	}
	maps.Copy(labels, want.Metadata)
	return labels, nil
}

// size returns the smallest size that is large enough, or "" if the request leaves the size to the default.
func (want createRequest) size() (string, error) {
	if want.CPUCount == 0 && want.MemoryMB == 0 {
		return "", nil
	}
	for _, name := range []string{"nano", "xs", "s", "m", "l", "xl"} {
		if size := sandbox.Sizes[name]; size.MilliCPU/1000 >= want.CPUCount && size.MemoryMB >= want.MemoryMB {
			return name, nil
		}
	}
	xl := sandbox.Sizes["xl"]
	return "", sandbox.Invalid.Errorf("the largest sandbox has %d processors and %d MB", processors(xl), xl.MemoryMB)
}

func (c *call) create() (any, error) {
	want := createRequest{TemplateID: "base"}
	if err := c.decode(&want); err != nil {
		return nil, err
	}
	spec, err := want.spec()
	if err != nil {
		return nil, err
	}
	var snapshot *sandbox.Sandbox
	if builtInTemplates[want.TemplateID] == "" {
		if snapshot, err = c.findSnapshot(want.TemplateID); err != nil {
			return nil, err
		}
	}
	id := c.newID(c.r.Header.Get("Idempotency-Key"))
	var b e2bSandbox
	if snapshot != nil {
		patch := sandbox.Patch{Set: spec, UnsetLabels: []string{sourceLabel, nameLabel}}
		b.Sandbox, err = c.forkAs(snapshot.Name, id, patch)
	} else {
		b.Sandbox, err = c.createFromTemplate(want.TemplateID, id, spec)
	}
	// The ID is in use only if the client has repeated a request with the same idempotency key.
	if errors.Is(err, sandbox.SpecConflict) || errors.Is(err, sandbox.SandboxExists) {
		b, err = c.find(id)
	}
	if err != nil {
		return nil, err
	}
	if snapshot != nil {
		c.wake(id) // If the wake fails, the first use of the sandbox reports the failure.
	}
	return c.describeWithTokens(b), nil
}

func (c *call) createFromTemplate(template, id string, spec sandbox.Spec) (*sandbox.Sandbox, error) {
	spec.Template = cmp.Or(builtInTemplates[template], template)
	if !templateName.MatchString(spec.Template) {
		return nil, sandbox.NotFound.Errorf("there is no template or snapshot %.80q", template)
	}
	spec.Tier = "vm"
	spec.Home = "workspace"
	created, err := sandboxes.Create.Call(c.ctx, c.client.At(id), sandbox.Patch{Set: spec})
	return created.Sandbox, err
}

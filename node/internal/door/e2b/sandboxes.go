package e2b

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"math"
	"strings"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/feature/sandboxes"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// These labels hold E2B's settings. All other labels of a sandbox are its E2B metadata.
const (
	ownLabelPrefix = "e2b."
	// templateLabel marks a sandbox as an E2B sandbox. Its value is the template that the client asked for.
	templateLabel   = ownLabelPrefix + "template"
	autoPauseLabel  = ownLabelPrefix + "autoPause"
	autoResumeLabel = ownLabelPrefix + "autoResume"
	publicLabel     = sandbox.PublicLabel
	// sourceLabel marks a sandbox as a snapshot. Its value is the ID of the sandbox that the snapshot was taken of.
	sourceLabel = ownLabelPrefix + "snapshotOf"
	nameLabel   = ownLabelPrefix + "name"
)

const (
	// envdVersion is the oldest version of envd with which clients use all their features.
	envdVersion    = "0.6.4"
	defaultTimeout = 300
	never          = sandbox.Moment(sandbox.Never)
)

// An ID is "e2b", 100 random bits, and a digest of the namespace. A preview's host name has only the ID, so the door
// finds the namespace by the digest.
const (
	idPrefix     = "e2b"
	idLength     = 38
	digestLength = 10
	randomLength = idLength - digestLength - len(idPrefix)
)

func namespaceDigest(namespace string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(namespace)))[:digestLength]
}

// newID returns the same ID for the same idempotency key, and a random ID for an empty key.
func (c *call) newID(key string) string {
	random := c.pipeline.Tokens.Derive("e2b", c.client.Namespace, cmp.Or(key, sandbox.NewID()+sandbox.NewID()))
	return idPrefix + fmt.Sprintf("%x", random)[:randomLength] + namespaceDigest(c.client.Namespace)
}

// An e2bSandbox is a sandbox that this door made.
type e2bSandbox struct{ *sandbox.Sandbox }

func (b e2bSandbox) has(label string) bool { return b.Spec.Labels[label] == "true" }
func (b e2bSandbox) paused() bool          { return b.Spec.SleepAt.Passed(time.Now()) }

// live is false for a sandbox that has reached its timeout, and is about to be deleted.
func (b e2bSandbox) live() bool {
	return b.Spec.Labels[templateLabel] != "" && !b.Spec.DeleteAt.Passed(time.Now())
}

func (b e2bSandbox) state() string {
	if b.paused() {
		return "paused"
	}
	return "running"
}

// endOf returns when the E2B timeout in a spec passes.
func endOf(spec sandbox.Spec) time.Time {
	deleted, _ := spec.DeleteAt.Time()
	asleep, _ := spec.SleepAt.Time()
	return cmp.Or(deleted, asleep)
}

func notFound(id string) error {
	return sandbox.SandboxNotFound.Errorf(
		"there is no sandbox %.80q; it may have been killed, or have reached its timeout",
		id,
	)
}

func (c *call) find(id string) (e2bSandbox, error) {
	found, err := sandboxes.Get.Call(c.ctx, c.at(id), op.None{})
	b := e2bSandbox{found}
	if err == nil && b.live() {
		return b, nil
	}
	if err != nil && sandbox.Public(err).Code != sandbox.SandboxNotFound {
		return b, err
	}
	return e2bSandbox{}, notFound(id)
}

// timeoutSpec returns the settings that pause or delete a sandbox after some seconds, and keep it awake until then.
func timeoutSpec(seconds *uint32, autoPause bool) sandbox.Spec {
	timeout := defaultTimeout * time.Second
	if seconds != nil {
		timeout = time.Duration(*seconds) * time.Second
	}
	spec := sandbox.Spec{
		SleepAfter: sandbox.Duration(max(timeout, time.Second).String()),
		SleepAt:    never,
		DeleteAt:   never,
	}
	end := sandbox.At(time.Now().Add(timeout).Truncate(time.Millisecond))
	if autoPause {
		spec.SleepAt = end
	} else {
		spec.DeleteAt = end
	}
	return spec
}

func (c *call) patch(b e2bSandbox, spec sandbox.Spec) error {
	if spec.DeleteAt == b.Spec.DeleteAt { // A token for one sandbox may not set deleteAt, even to its present value.
		spec.DeleteAt = ""
	}
	return sandboxes.Set(c.ctx, c.at(b.Name), spec)
}

// resume wakes a sandbox, and lets it run for at least some seconds. A token that is limited to one sandbox cannot
// extend the timeout of a running sandbox.
func (c *call) resume(b e2bSandbox, seconds *uint32) error {
	spec := timeoutSpec(seconds, b.has(autoPauseLabel))
	extends := c.client.Sandbox == "" && endOf(spec).After(endOf(b.Spec))
	if b.paused() || extends {
		if err := c.patch(b, spec); err != nil {
			return err
		}
	}
	return c.wake(b.Name)
}

func (c *call) wake(name string) error { return sandboxes.Wake.Do(c.ctx, c.at(name), op.None{}) }

func (c *call) restart(b e2bSandbox) error {
	return sandboxes.Restart.Do(c.ctx, c.at(b.Name), sandboxes.RestartRequest{})
}

func (c *call) forkAs(from, name string, patch sandbox.Patch) (*sandbox.Sandbox, error) {
	return sandboxes.Fork.Call(c.ctx, c.at(from), sandboxes.ForkInput{Name: name, Patch: patch})
}

// running returns a sandbox that may be used now. With wake, it first resumes a paused sandbox that has autoResume.
func (c *call) running(id string, wake bool) (e2bSandbox, error) {
	b, err := c.find(id)
	if err != nil || !b.paused() {
		return b, err
	}
	if !wake || !b.has(autoResumeLabel) {
		return b, sandbox.SandboxNotFound.Errorf("sandbox %q is paused; connect to it first", id)
	}
	last, _ := b.Spec.SleepAfter.Value()
	return b, c.resume(b, new(uint32(max(last.Seconds(), defaultTimeout))))
}

// describe returns the fields that every answer about a sandbox has.
func (c *call) describe(b e2bSandbox) map[string]any {
	size := sandbox.Sizes[b.Spec.Size]
	metadata := maps.Clone(b.Spec.Labels)
	maps.DeleteFunc(metadata, func(key, _ string) bool { return strings.HasPrefix(key, ownLabelPrefix) })
	return map[string]any{
		"sandboxID":              b.Name,
		"clientID":               b.Node,
		"templateID":             b.Spec.Labels[templateLabel],
		"alias":                  b.Spec.Labels[templateLabel],
		"envdVersion":            envdVersion,
		"domain":                 c.links.Domain(),
		"state":                  b.state(),
		"startedAt":              b.CreatedAt,
		"endAt":                  endOf(b.Spec),
		"metadata":               metadata,
		"pausedRetentionSeconds": nil,
		"expiresAt":              nil,
		"cpuCount":               processors(size),
		"memoryMB":               size.MemoryMB,
		"diskSizeMB":             size.DiskGB << 10,
	}
}

func processors(size sandbox.Size) int64 { return int64(math.Ceil(float64(size.MilliCPU) / 1000)) }

// An access token is a ticket with one of these uses.
const (
	forEnvd    = "e2b.envd"
	forTraffic = "e2b.traffic"
)

// describeWithTokens adds the access tokens that the client sends from then on. Those tokens have the caller's
// scopes, for this one sandbox.
func (c *call) describeWithTokens(b e2bSandbox) map[string]any {
	answer := c.describe(b)
	answer["envdAccessToken"] = c.accessToken(b, forEnvd)
	answer["trafficAccessToken"] = c.accessToken(b, forTraffic)
	return answer
}

func (c *call) accessToken(b e2bSandbox, use string) string {
	return c.pipeline.Tokens.Seal(c.client.Principal, auth.Ticket{
		Key:  sandbox.Key{Namespace: c.client.Namespace, Name: b.Name},
		Pass: sandbox.Pass{SandboxID: b.ID},
		Use:  use,
	})
}

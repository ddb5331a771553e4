package e2b

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/feature/sandboxes"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// The labels that are not metadata.
const (
	ownLabels = "e2b."
	// templateLabel marks a sandbox, and has the template that it asked for.
	templateLabel = ownLabels + "template"
	pausesLabel   = ownLabels + "autoPause"
	resumesLabel  = ownLabels + "autoResume"
	publicLabel   = sandbox.PublicLabel
	// sourceLabel marks a snapshot, and has the ID of its sandbox.
	sourceLabel = ownLabels + "snapshotOf"
	nameLabel   = ownLabels + "name"
)

const (
	// envdVersion is the first for which clients hold no feature back.
	envdVersion    = "0.6.4"
	defaultTimeout = 300
	never          = sandbox.Moment(sandbox.Never)
)

// An ID is "e2b", 100 random bits, and a digest of the namespace, by which a preview's host name finds that.
const idPrefix, idLength, digestLength = "e2b", 38, 10

func namespaceDigest(namespace string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(namespace)))[:digestLength]
}

// newID returns the same ID for the same idempotency key, and a random ID for an empty key.
func (c *call) newID(key string) string {
	random := c.pipeline.Tokens.Derive("e2b", c.client.Namespace, cmp.Or(key, sandbox.NewID()+sandbox.NewID()))
	return idPrefix + fmt.Sprintf("%x", random)[:idLength-digestLength-len(idPrefix)] + namespaceDigest(
		c.client.Namespace,
	)
}

// A box is a sandbox that this door made.
type box struct{ *sandbox.Sandbox }

func (b box) has(label string) bool { return b.Spec.Labels[label] == "true" }
func (b box) paused() bool          { return b.Spec.SleepAt.Passed(time.Now()) }

// live is false for a sandbox that has reached its timeout, and is about to be deleted.
func (b box) live() bool {
	return b.Spec.Labels[templateLabel] != "" && !b.Spec.DeleteAt.Passed(time.Now())
}

func (b box) state() string { return map[bool]string{false: "running", true: "paused"}[b.paused()] }

func (b box) end() time.Time {
	deleted, _ := b.Spec.DeleteAt.Time()
	asleep, _ := b.Spec.SleepAt.Time()
	return cmp.Or(deleted, asleep)
}

func gone(id string) error {
	return sandbox.SandboxNotFound.Errorf(
		"there is no sandbox %.80q; it may have been killed, or have reached its timeout",
		id,
	)
}

func (c *call) find(id string) (box, error) {
	found, err := sandboxes.Get.Call(c.ctx, c.at(id), op.None{})
	b := box{found}
	if err == nil && b.live() {
		return b, nil
	}
	if err != nil && sandbox.Public(err).Code != sandbox.SandboxNotFound {
		return b, err
	}
	return box{}, gone(id)
}

// lasting is the part of a spec that ends a sandbox after some seconds. Until then it does not sleep.
func lasting(seconds *uint32, pauses bool) sandbox.Spec {
	timeout := time.Duration(*cmp.Or(seconds, new(uint32(defaultTimeout)))) * time.Second
	spec := sandbox.Spec{
		SleepAfter: sandbox.Duration(max(timeout, time.Second).String()),
		SleepAt:    never,
		DeleteAt:   never,
	}
	if end := sandbox.At(time.Now().Add(timeout).Truncate(time.Millisecond)); pauses {
		spec.SleepAt = end
	} else {
		spec.DeleteAt = end
	}
	return spec
}

func (c *call) patch(b box, spec sandbox.Spec) error {
	if spec.DeleteAt == b.Spec.DeleteAt { // A token for one sandbox may not set deleteAt, even to its present value.
		spec.DeleteAt = ""
	}
	return sandboxes.Set(c.ctx, c.at(b.Name), spec)
}

// resume lets a sandbox go on, for at least some seconds. A token for one sandbox does not put off its end.
func (c *call) resume(b box, seconds *uint32) error {
	spec := lasting(seconds, b.has(pausesLabel))
	if b.paused() || c.client.Sandbox == "" && (box{&sandbox.Sandbox{Spec: spec}}).end().After(b.end()) {
		if err := c.patch(b, spec); err != nil {
			return err
		}
	}
	return c.wake(b.Name)
}

func (c *call) wake(name string) error { return sandboxes.Wake.Do(c.ctx, c.at(name), op.None{}) }

func (c *call) restart(b box) error {
	return sandboxes.Restart.Do(c.ctx, c.at(b.Name), sandboxes.RestartRequest{})
}

func (c *call) forkAs(from, name string, patch sandbox.Patch) (*sandbox.Sandbox, error) {
	return sandboxes.Fork.Call(c.ctx, c.at(from), sandboxes.ForkInput{Name: name, Patch: patch})
}

// running returns a sandbox that may be used now. With wake, it first resumes a paused sandbox that has autoResume.
func (c *call) running(id string, wake bool) (box, error) {
	b, err := c.find(id)
	if err != nil || !b.paused() {
		return b, err
	}
	if !wake || !b.has(resumesLabel) {
		return b, sandbox.SandboxNotFound.Errorf("sandbox %q is paused; connect to it first", id)
	}
	last, _ := b.Spec.SleepAfter.Value()
	return b, c.resume(b, new(uint32(max(last.Seconds(), defaultTimeout))))
}

// described has the fields of every answer about a sandbox.
func (c *call) described(b box) map[string]any {
	size := sandbox.Sizes[b.Spec.Size]
	metadata := maps.Clone(b.Spec.Labels)
	maps.DeleteFunc(metadata, func(key, _ string) bool { return strings.HasPrefix(key, ownLabels) })
	return map[string]any{
		"sandboxID":              b.Name,
		"clientID":               b.Node,
		"templateID":             b.Spec.Labels[templateLabel],
		"alias":                  b.Spec.Labels[templateLabel],
		"envdVersion":            envdVersion,
		"domain":                 c.links.Domain(),
		"state":                  b.state(),
		"startedAt":              b.CreatedAt,
		"endAt":                  b.end(),
		"metadata":               metadata,
		"pausedRetentionSeconds": nil,
		"expiresAt":              nil,
		"cpuCount":               processors(size),
		"memoryMB":               size.MemoryMB,
		"diskSizeMB":             size.DiskGB << 10,
	}
}

func processors(size sandbox.Size) int64 { return int64(math.Ceil(float64(size.MilliCPU) / 1000)) }

// The uses of a ticket.
const forEnvd, forTraffic = "e2b.envd", "e2b.traffic"

// opened is described, plus the access tokens that the client sends from then on. Those tokens have the caller's
// scopes, for this one sandbox.
func (c *call) opened(b box) map[string]any {
	answer := c.described(b)
	for field, use := range map[string]string{"envdAccessToken": forEnvd, "trafficAccessToken": forTraffic} {
		answer[field] = c.pipeline.Tokens.Seal(
			c.client.Principal,
			auth.Ticket{
				Key:  sandbox.Key{Namespace: c.client.Namespace, Name: b.Name},
				Pass: sandbox.Pass{SandboxID: b.ID},
				Use:  use,
			},
		)
	}
	return answer
}

func flag(on bool) string { return strconv.FormatBool(on) }

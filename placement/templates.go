package placement

import (
	"context"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// Templates holds the versions of the templates that namespaces have built.
type Templates struct {
	client *leaderClient
	local  *LocalCopy
	leader *leaderRole
}

// List returns every version of a namespace's templates, in the order of their builds.
func (ts *Templates) List(namespace string) []*sandbox.StoredTemplate {
	ts.local.mu.RLock()
	defer ts.local.mu.RUnlock()
	return ts.local.shared.Templates[namespace]
}

// ForSpec returns the version that a spec names, or nil if the spec's template is built in.
func (ts *Templates) ForSpec(namespace string, spec sandbox.Spec) *sandbox.StoredTemplate {
	ts.local.mu.RLock()
	defer ts.local.mu.RUnlock()
	return ts.local.shared.TemplateOf(namespace, spec)
}

// UsingImage returns a version that needs the named shared image, or nil.
func (ts *Templates) UsingImage(name string) *sandbox.StoredTemplate {
	ts.local.mu.RLock()
	defer ts.local.mu.RUnlock()
	return ts.local.shared.TemplateUsing(name)
}

// NewSpec returns the full spec that a sandbox would have if it were created now.
func (ts *Templates) NewSpec(key sandbox.Key, given sandbox.Spec) (sandbox.Spec, error) {
	ts.local.mu.RLock()
	defer ts.local.mu.RUnlock()
	return ts.local.shared.NewSpec(key, given)
}

// Set adds a version that is building, or marks such a version as ready. The result has the version's number.
func (ts *Templates) Set(ctx context.Context, t *sandbox.StoredTemplate) (*sandbox.StoredTemplate, error) {
	outcome, err := ts.client.announceWithOutcome(
		ctx,
		state.Command{Share: &state.Change{SetTemplate: &state.SetTemplate{Template: t}}},
	)
	return outcome.Template, err
}

// Remove removes a version that no sandbox uses. It has no effect if the version's state is no longer that of t.
func (ts *Templates) Remove(ctx context.Context, t *sandbox.StoredTemplate) error {
	return ts.client.announce(
		ctx,
		state.Command{Share: &state.Change{SetTemplate: &state.SetTemplate{Template: t, Remove: true}}},
	)
}

// Garbage returns the versions whose builds were abandoned, and the shared images that no version needs. It returns
// nothing unless this node leads.
func (ts *Templates) Garbage() (abandoned []*sandbox.StoredTemplate, unneeded []sandbox.Key) {
	if ts.leader.nodesIfLeading() != nil {
		ts.leader.group.Read(func(s *state.State) { abandoned, unneeded = s.TemplateGarbage(time.Now()) })
	}
	return abandoned, unneeded
}

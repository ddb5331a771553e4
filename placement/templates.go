package placement

import (
	"context"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// Templates returns every version of a namespace's own, in the order of their builds.
func (r *Registry) Templates(namespace string) []*sandbox.StoredTemplate {
	r.shared.mu.RLock()
	defer r.shared.mu.RUnlock()
	return r.shared.Templates[namespace]
}

// TemplateOf returns the version that a spec has, or nil if its template is built in.
func (r *Registry) TemplateOf(namespace string, spec sandbox.Spec) *sandbox.StoredTemplate {
	r.shared.mu.RLock()
	defer r.shared.mu.RUnlock()
	return r.shared.TemplateOf(namespace, spec)
}

// Holder returns a version that needs what has a name on the shelf, or nil.
func (r *Registry) Holder(name string) *sandbox.StoredTemplate {
	r.shared.mu.RLock()
	defer r.shared.mu.RUnlock()
	return r.shared.TemplateUsing(name)
}

// NewSpec returns what a sandbox would have if it were created now.
func (r *Registry) NewSpec(key sandbox.Key, given sandbox.Spec) (sandbox.Spec, error) {
	r.shared.mu.RLock()
	defer r.shared.mu.RUnlock()
	return r.shared.NewSpec(key, given)
}

// SetTemplate adds a version that is building, or makes that ready. It returns it with its number.
func (r *Registry) SetTemplate(ctx context.Context, t *sandbox.StoredTemplate) (*sandbox.StoredTemplate, error) {
	outcome, err := r.spread(ctx, state.Command{Share: &state.Change{SetTemplate: &state.SetTemplate{Template: t}}})
	return outcome.Template, err
}

// RemoveTemplate removes a version that no sandbox has, unless it has changed its state.
func (r *Registry) RemoveTemplate(ctx context.Context, t *sandbox.StoredTemplate) error {
	return r.announce(
		ctx,
		state.Command{Share: &state.Change{SetTemplate: &state.SetTemplate{Template: t, Remove: true}}},
	)
}

// Litter returns, on the leader, the versions whose builds were lost, and what is on the shelf for no version.
func (r *Registry) Litter() (abandoned []*sandbox.StoredTemplate, unneeded []sandbox.Key) {
	if r.ledNodes() != nil {
		r.group.Read(func(s *state.State) { abandoned, unneeded = s.TemplateGarbage(time.Now()) })
	}
	return abandoned, unneeded
}

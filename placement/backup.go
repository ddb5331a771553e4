package placement

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/plan"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// The parts of a backup.
type (
	Family   = state.Family
	Relative = state.Member
	Settings = state.Settings
	Keyring  = state.Keyring
)

type familyQuery struct {
	From  string `json:"from"`
	Limit int    `json:"limit"`
}

type familyPage struct {
	Families []Family `json:"families"`
	Next     string   `json:"next"`
}

var (
	listFamilies  = mesh.Method[familyQuery, familyPage]{Name: "families", Lane: mesh.Repair}
	getNamespaces = mesh.Method[struct{}, []string]{Name: "namespaces", Lane: mesh.Repair}
	getSettings   = mesh.Method[struct{}, Settings]{Name: "settings", Lane: mesh.Repair}
)

func (r *Registry) serveBackups() {
	current := func(look func(*state.State)) error {
		_, err := r.group.Submit()
		if err == nil {
			r.group.Read(look)
		}
		return err
	}
	listFamilies.Serve(r.mesh, func(_ context.Context, _ string, q familyQuery) (page familyPage, err error) {
		err = current(func(s *state.State) { page.Families, page.Next = s.Families(q.From, q.Limit) })
		return page, err
	})
	getNamespaces.Serve(r.mesh, func(context.Context, string, struct{}) (all []string, err error) {
		err = current(func(s *state.State) { all = s.Namespaces() })
		return all, err
	})
	getSettings.Serve(r.mesh, func(context.Context, string, struct{}) (all Settings, err error) {
		err = current(func(s *state.State) { all = s.Settings() })
		return all, err
	})
}

// Families calls each with every family, a page at a time. A page is as it is when it is called for.
func (r *Registry) Families(ctx context.Context, each func([]Family) error) error {
	for q := (familyQuery{Limit: 256}); ; {
		page, err := askPatiently(ctx, r, listFamilies, q)
		if err == nil {
			err = each(page.Families)
		}
		q.From = page.Next
		if err != nil || q.From == "" {
			return err
		}
	}
}

// Family returns a store's as it is now, or nil.
func (r *Registry) Family(ctx context.Context, store string) (*Family, error) {
	page, err := askPatiently(ctx, r, listFamilies, familyQuery{store, 1})
	if err != nil || len(page.Families) == 0 || page.Families[0].Store != store {
		return nil, err
	}
	return &page.Families[0], nil
}

// Settings returns them as they are now.
func (r *Registry) Settings(ctx context.Context) (Settings, error) {
	return askPatiently(ctx, r, getSettings, struct{}{})
}

// Namespaces returns those that have sandboxes.
func (r *Registry) Namespaces(ctx context.Context) ([]string, error) {
	return askPatiently(ctx, r, getNamespaces, struct{}{})
}

func askPatiently[In, Out any](ctx context.Context, r *Registry, method mesh.Method[In, Out], in In) (Out, error) {
	ctx, done := r.patient(ctx)
	defer done()
	return ask(ctx, r, method, in, time.Minute)
}

// Keepers returns the live nodes that can read a store, nearest first. Of those that share its bucket, one will do.
func (r *Registry) Keepers(replicas sandbox.Replicas) (ids []string) {
	for id, n := range r.Nodes() {
		if n.Live && (slices.Contains(replicas.Nodes, id) || replicas.Bucket != "" && n.Bucket == replicas.Bucket) {
			ids = append(ids, id)
		}
	}
	distance := func(id string) time.Duration {
		if _, _, roundTrip := r.Peer(id); id != r.cfg.Node.ID {
			return cmp.Or(roundTrip, time.Hour)
		}
		return 0
	}
	slices.SortFunc(ids, func(a, b string) int { return cmp.Compare(distance(a), distance(b)) })
	if replicas.Bucket != "" {
		return ids[:min(len(ids), 1)]
	}
	return ids
}

// Within returns the ID of a serving node that may hold what is bound to a jurisdiction.
func (r *Registry) Within(jurisdiction string) (string, error) {
	n, err := plan.Nodes(
		r.Nodes(),
	).Owner(
		plan.Want{Spec: sandbox.Spec{Jurisdiction: jurisdiction}, Near: r.cfg.Node.Region},
		r.hint,
	)
	return n.ID, err
}

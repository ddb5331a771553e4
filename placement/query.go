package placement

import (
	"context"
	"time"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/consensus"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

var findRecords = mesh.Method[Query, Page]{Name: "query", Lane: mesh.Control}

// Query returns records as they are now.
func (r *Registry) Query(ctx context.Context, q Query) (Page, error) {
	ctx, done := r.patient(ctx)
	defer done()
	return ask(ctx, r, findRecords, q, callTimeout)
}

func (r *Registry) serveQuery(_ context.Context, _ string, q Query) (page Page, err error) {
	if _, err = r.group.Submit(); err == nil {
		r.group.Read(func(s *state.State) { page = s.Find(q) })
	}
	return page, err
}

var findNamespaces = mesh.Method[[]string, map[string]string]{Name: "namespaces", Lane: mesh.Control}

// NamespacesOf returns the namespace of each store that a sandbox uses.
func (r *Registry) NamespacesOf(ctx context.Context, stores []string) (map[string]string, error) {
	ctx, done := r.patient(ctx)
	defer done()
	return ask(ctx, r, findNamespaces, stores, callTimeout)
}

func (r *Registry) serveNamespaces(_ context.Context, _ string, stores []string) (map[string]string, error) {
	if !r.group.Leads() {
		return nil, consensus.ErrNotLeader
	}
	found := map[string]string{}
	r.group.Read(func(s *state.State) {
		for _, store := range stores {
			found[store] = s.NamespaceOf(store)
		}
	})
	return found, nil
}

// Expired returns, from a key on, sleeping sandboxes that seem to be past their
// deleteAfter. On any node but the leader it finds none.
func (r *Registry) Expired(from sandbox.Key) (page Page) {
	if r.group.Leads() {
		r.group.Read(func(s *state.State) { page = s.Find(Query{From: from, Expired: time.Now(), Limit: 1024}) })
	}
	return page
}

package service

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/node/internal/usage"
)

// A Metered sandbox has used this much since it was created.
type Metered struct {
	usage.Totals
	MissingNodes []string `json:"missingNodes,omitempty" doc:"Nodes that did not answer, whose share may be left out"`
}

var (
	readMeter    = mesh.Method[string, usage.Readings]{Name: "usage", Lane: mesh.Requests}
	forgetMeters = mesh.Method[[]string, struct{}]{Name: "usage.forget", Lane: mesh.Repair}
)

// deleted holds the IDs of sandboxes whose usage every node has yet to be told to drop.
type deleted struct {
	mu  sync.Mutex
	ids []string
}

// Deleted has a sandbox's usage dropped soon.
func (s *Service) Deleted(id string) {
	s.deleted.mu.Lock()
	defer s.deleted.mu.Unlock()
	s.deleted.ids = append(s.deleted.ids, id)
}

// forgetDeleted tells them. One that is down keeps a few bytes that nobody asks for.
func (s *Service) forgetDeleted(ctx context.Context) {
	s.deleted.mu.Lock()
	ids := s.deleted.ids
	s.deleted.ids = nil
	if s.deleted.mu.Unlock(); len(ids) > 0 {
		askAll(ctx, s, forgetMeters, ids)
	}
}

func (s *Service) serveUsage() {
	forgetMeters.Serve(s.Registry.Mesh(), func(_ context.Context, _ string, ids []string) (_ struct{}, err error) {
		for _, id := range ids {
			err = cmp.Or(err, s.Usage.Forget(id))
		}
		return struct{}{}, err
	})
	readMeter.Serve(s.Registry.Mesh(), func(_ context.Context, _, id string) (usage.Readings, error) { return s.Usage.Of(id) })
}

// Spent meters processor time that belongs to no run.
func (s *Service) Spent(sandboxID string, cpuMs float64) {
	s.Usage.Add(sandboxID, usage.Totals{CPUMs: cpuMs})
}

// Metered sums what every node has metered for a sandbox. It does not wake it.
func (s *Service) Metered(ctx context.Context, c Caller, name string) (m Metered, _ error) {
	if err := cmp.Or(sandbox.CheckName(name), c.May(auth.Read, name)); err != nil {
		return m, err
	}
	key := sandbox.Key{Namespace: c.Namespace, Name: name}
	record, err := s.Registry.Find(ctx, key)
	if err != nil {
		return m, err
	} else if record == nil {
		return m, op.NotFound(key)
	}
	answers, missing := askAll(ctx, s, readMeter, record.ID)
	latest := usage.Readings{}
	for _, readings := range answers {
		for meter, totals := range readings {
			latest[meter] = latest[meter].Later(totals)
		}
	}
	for _, meter := range slices.Sorted(maps.Keys(latest)) { // so that every node rounds alike
		m.Totals = m.Totals.Plus(latest[meter])
	}
	m.MissingNodes = missing
	return m, nil
}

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
	"github.com/sandbar-edge/sandbar/placement"
)

// A Metered sandbox or namespace has used this much, ever.
type Metered struct {
	usage.Totals
	StoredBytes       int64    `json:"storedBytes" doc:"Of its workspaces and their snapshots now, with each file at its full size"`
	StoredByteSeconds float64  `json:"storedByteSeconds"`
	Cost              *Cost    `json:"cost,omitempty" doc:"Of all that, at the rates that are set now"`
	MissingNodes      []string `json:"missingNodes,omitempty" doc:"Nodes that did not answer, whose share may be left out"`
}

// A Cost is in the currency of its rates.
type Cost struct {
	Currency string  `json:"currency"`
	CPU      float64 `json:"cpu"`
	Memory   float64 `json:"memory"`
	Storage  float64 `json:"storage"`
	Egress   float64 `json:"egress"`
	Total    float64 `json:"total"`
}

type meterOf struct {
	sandbox.Key
	ID string `json:"id"`
}

var (
	readMeter    = mesh.Method[meterOf, usage.Readings]{Name: "usage", Lane: mesh.Requests}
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
	s.deleted.mu.Unlock()
	if len(ids) > 0 {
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
	readMeter.Serve(s.Registry.Mesh(), func(_ context.Context, _ string, m meterOf) (usage.Readings, error) {
		s.host.Settle(m.Key)
		return s.Usage.Of(m.ID)
	})
}

// Spent meters what a sandbox has used, or without an ID what only its namespace has.
func (s *Service) Spent(namespace, sandboxID string, used usage.Totals) {
	s.Usage.Add(usage.OfNamespace(namespace), used)
	if sandboxID != "" {
		s.Usage.Add(sandboxID, used)
	}
	if used.CPUMs > 0 {
		s.quotas.spendCPU(namespace, used.CPUMs)
	}
}

func (s *Service) find(ctx context.Context, key sandbox.Key) (*placement.Record, error) {
	record, err := s.Registry.Find(ctx, key)
	if err == nil && record == nil {
		err = op.NotFound(key)
	}
	return record, err
}

// Metered sums what every node has metered for a sandbox, or without a name for a namespace. It wakes nothing.
func (s *Service) Metered(ctx context.Context, c Caller, namespace, name string) (m Metered, err error) {
	key := sandbox.Key{Namespace: cmp.Or(namespace, c.Namespace), Name: name}
	if err := cmp.Or(sandbox.CheckName(cmp.Or(name, "any")), mayLook(c, auth.Read, key.Namespace, name)); err != nil {
		return m, err
	}
	asked := meterOf{key, usage.OfNamespace(key.Namespace)}
	if name != "" {
		record, err := s.find(ctx, key)
		if err != nil {
			return m, err
		}
		asked.ID = record.ID
	}
	if m.StoredBytes, m.StoredByteSeconds, err = s.Registry.Stock(ctx, key); err != nil {
		return m, err
	}
	answers, missing := askAll(ctx, s, readMeter, asked)
	latest := usage.Readings{}
	for _, readings := range answers {
		for meter, totals := range readings {
			latest[meter] = latest[meter].Later(totals)
		}
	}
	for _, meter := range slices.Sorted(maps.Keys(latest)) { // so that every node rounds alike
		m.Totals = m.Totals.Plus(latest[meter])
	}
	if rates := cmp.Or(
		s.Registry.Policy(key.Namespace).Rates,
		s.Registry.Policy(sandbox.DefaultNamespace).Rates,
	); rates != nil {
		const gb, hour = 1 << 30, 3600
		m.Cost = &Cost{
			Currency: rates.Currency,
			CPU:      m.CPUMs / 1000 / hour * rates.CPUHour,
			Memory:   m.MemoryByteSeconds / gb / hour * rates.MemoryGBHour,
			Storage:  m.StoredByteSeconds / gb / (730 * hour) * rates.StoredGBMonth,
			Egress:   float64(m.EgressBytes) / gb * rates.EgressGB,
		}
		m.Cost.Total = m.Cost.CPU + m.Cost.Memory + m.Cost.Storage + m.Cost.Egress
	}
	m.MissingNodes = missing
	return m, nil
}

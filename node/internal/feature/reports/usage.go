package reports

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/ledger/usage"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/node/internal/pipeline"
	"github.com/sandbar-edge/sandbar/node/internal/route"
	"github.com/sandbar-edge/sandbar/placement"
)

// Metered is all that a sandbox or a namespace has ever used.
type Metered struct {
	usage.Totals
	StoredBytes       int64    `json:"storedBytes" doc:"The current size of the workspaces and their snapshots, with each file counted at its full size"`
	StoredByteSeconds float64  `json:"storedByteSeconds"`
	Cost              *Cost    `json:"cost,omitempty" doc:"The price of all of this usage, at the current rates"`
	MissingNodes      []string `json:"missingNodes,omitempty" doc:"The nodes that did not answer. Their share of the usage may be missing"`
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

// A meterKey names a sandbox or a namespace, with the ID of its meter.
type meterKey struct {
	sandbox.Key
	ID string `json:"id"`
}

// Usage sums what every node has metered for a sandbox, or without a name for a namespace. The namespace is the
// caller's by default. Usage wakes nothing.
func Usage(ctx context.Context, c *pipeline.Client, key sandbox.Key) (m Metered, err error) {
	key.Namespace = cmp.Or(key.Namespace, c.Namespace)
	if err := cmp.Or(sandbox.CheckOptionalName(key.Name), mayRead(c.Caller, auth.Read, key)); err != nil {
		return m, err
	}
	meter := meterKey{key, usage.OfNamespace(key.Namespace)}
	if key.Name != "" {
		record, err := op.FindRecord(ctx, c.Registry.Sandboxes, key)
		if err != nil {
			return m, err
		}
		meter.ID = record.ID
	}
	m.StoredBytes, m.StoredByteSeconds, err = c.Registry.StorageUsage.Get(ctx, key)
	if err != nil {
		return m, err
	}
	answers, missing := route.AskAll(ctx, c.Registry.Members, c.Log, readMeter, meter)
	m.Totals = sum(answers)
	m.MissingNodes = missing
	m.Cost = m.costAt(
		cmp.Or(c.Registry.Policies.Get(key.Namespace).Rates, c.Registry.Policies.Get(sandbox.DefaultNamespace).Rates),
	)
	return m, nil
}

// sum counts each node's meter once, although a drained node may have handed a copy of its meter to another node.
func sum(answers []usage.Readings) (total usage.Totals) {
	latest := usage.Readings{}
	for _, readings := range answers {
		for meter, totals := range readings {
			latest[meter] = latest[meter].Later(totals)
		}
	}
	for _, meter := range slices.Sorted(maps.Keys(latest)) { // A fixed order makes every node round alike.
		total = total.Plus(latest[meter])
	}
	return total
}

// costAt returns nil if there are no rates.
func (m Metered) costAt(rates *placement.Rates) *Cost {
	if rates == nil {
		return nil
	}
	const gb, hour, hoursInMonth = 1 << 30, 3600, 730
	cost := &Cost{
		Currency: rates.Currency,
		CPU:      m.CPUMs / 1000 / hour * rates.CPUHour,
		Memory:   m.MemoryByteSeconds / gb / hour * rates.MemoryGBHour,
		Storage:  m.StoredByteSeconds / gb / (hoursInMonth * hour) * rates.StoredGBMonth,
		Egress:   float64(m.EgressBytes) / gb * rates.EgressGB,
	}
	cost.Total = cost.CPU + cost.Memory + cost.Storage + cost.Egress
	return cost
}

// DeletedMeters collects the IDs of deleted sandboxes, until every node is told to drop their meters.
type DeletedMeters struct {
	mu  sync.Mutex
	ids []string
}

// Add notes that a sandbox has been deleted.
func (d *DeletedMeters) Add(sandboxID string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.ids = append(d.ids, sandboxID)
}

// Drop tells every node. A node that is down keeps a few bytes, which nobody will ask for.
func (d *DeletedMeters) Drop(ctx context.Context, members *placement.Members, log *slog.Logger) {
	d.mu.Lock()
	ids := d.ids
	d.ids = nil
	d.mu.Unlock()
	if len(ids) > 0 {
		route.AskAll(ctx, members, log, forgetMeters, ids)
	}
}

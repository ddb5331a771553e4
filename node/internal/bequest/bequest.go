// Package bequest moves a node's audit log and usage, which rest on it alone, to another node or a backup.
package bequest

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/audit"
	"github.com/sandbar-edge/sandbar/node/internal/usage"
	"github.com/sandbar-edge/sandbar/placement"
)

var (
	readEvents    = mesh.Transfer[string]{Name: "audit.export"}
	adoptEvents   = mesh.Transfer[string]{Name: "audit.adopt"}
	listChains    = mesh.Method[struct{}, []string]{Name: "audit.chains", Lane: mesh.Repair}
	readReadings  = mesh.Method[string, page]{Name: "usage.export", Lane: mesh.Repair}
	adoptReadings = mesh.Method[usage.Readings, struct{}]{Name: "usage.adopt", Lane: mesh.Repair}
)

type page struct {
	Readings usage.Readings `json:"readings"`
	Next     string         `json:"next"`
}

// Logs reaches those of any node, by its ID. Adopting the same again changes nothing.
type Logs struct{ registry *placement.Registry }

// Serve offers this node's.
func Serve(registry *placement.Registry, events *audit.Log, meter *usage.Meter) Logs {
	m := registry.Mesh()
	listChains.Serve(m, func(context.Context, string, struct{}) ([]string, error) { return events.Holders() })
	readEvents.Serve(m, func(_ context.Context, chain string, _ io.Reader, w io.Writer) error {
		return events.Export(chain, w)
	})
	adoptEvents.Serve(m, func(ctx context.Context, chain string, r io.Reader, _ io.Writer) error {
		return events.Adopt(ctx, chain, r)
	})
	readReadings.Serve(m, func(_ context.Context, _, from string) (p page, err error) {
		p.Readings, p.Next, err = meter.Page(from)
		return p, err
	})
	adoptReadings.Serve(m, func(_ context.Context, _ string, readings usage.Readings) (struct{}, error) {
		return struct{}{}, meter.Adopt(readings)
	})
	return Logs{registry}
}

// Chains returns the IDs of the nodes whose events a node holds.
func (l Logs) Chains(ctx context.Context, node string) ([]string, error) {
	return listChains.Call(ctx, l.registry.Mesh(), node, struct{}{})
}

// Events writes one of those, as tar.
func (l Logs) Events(ctx context.Context, node, chain string, to io.Writer) error {
	return readEvents.Call(ctx, l.registry.Mesh(), node, chain, nil, to)
}

// AdoptEvents is the inverse.
func (l Logs) AdoptEvents(ctx context.Context, node, chain string, from io.Reader) error {
	return adoptEvents.Call(ctx, l.registry.Mesh(), node, chain, from, nil)
}

// Usage calls each with all of a node's, a page at a time.
func (l Logs) Usage(ctx context.Context, node string, each func(usage.Readings) error) error {
	for from := ""; ; {
		p, err := readReadings.Call(ctx, l.registry.Mesh(), node, from)
		if err == nil {
			err = each(p.Readings)
		}
		from = p.Next
		if err != nil || from == "" {
			return err
		}
	}
}

// AdoptUsage takes one page.
func (l Logs) AdoptUsage(ctx context.Context, node string, readings usage.Readings) error {
	_, err := adoptReadings.Call(ctx, l.registry.Mesh(), node, readings)
	return err
}

// ErrNoHeir is the error of a node that must keep its logs.
var ErrNoHeir = errors.New("no other node in its jurisdiction is serving")

// Bequeath copies this node's to another in its jurisdiction, so that they outlive it.
func (l Logs) Bequeath(ctx context.Context) error {
	nodes := l.registry.Nodes()
	self := l.registry.Self()
	ids := slices.Sorted(maps.Keys(nodes))
	i := slices.IndexFunc(ids, func(id string) bool {
		return id != self.ID && nodes[id].Serving() && nodes[id].Within(self.Jurisdiction)
	})
	if i < 0 {
		return ErrNoHeir
	}
	heir := ids[i]
	ctx, done := sandbox.Within(ctx, l.registry.Tenure(heir))
	defer done()
	chains, err := l.Chains(ctx, self.ID)
	for _, chain := range chains {
		if err == nil && chain != heir {
			r, w := io.Pipe()
			go func() { w.CloseWithError(l.Events(ctx, self.ID, chain, w)) }()
			err = l.AdoptEvents(ctx, heir, chain, r)
			r.Close()
		}
	}
	if err != nil {
		return err
	}
	return l.Usage(ctx, self.ID, func(readings usage.Readings) error { return l.AdoptUsage(ctx, heir, readings) })
}

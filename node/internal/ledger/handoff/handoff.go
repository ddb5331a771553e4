// Package handoff copies a node's audit log and usage, which are stored on that node alone, to another node or to
// a backup.
package handoff

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/ledger/audit"
	"github.com/sandbar-edge/sandbar/node/internal/ledger/usage"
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

// Logs reaches the audit log and the usage of any node, by the node's ID. Adopting the same data twice is harmless.
type Logs struct{ members *placement.Members }

// Serve offers this node's logs to the other nodes.
func Serve(registry *placement.Registry, events *audit.Log, meter *usage.Meter) Logs {
	m := registry.Members.Mesh()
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
	return Logs{members: registry.Members}
}

// Chains returns the IDs of the nodes whose events a node holds.
func (l Logs) Chains(ctx context.Context, node string) ([]string, error) {
	return listChains.Call(ctx, l.members.Mesh(), node, struct{}{})
}

// Events writes one of a node's chains of events, as tar.
func (l Logs) Events(ctx context.Context, node, chain string, to io.Writer) error {
	return readEvents.Call(ctx, l.members.Mesh(), node, chain, nil, to)
}

// AdoptEvents gives a node a chain that Events has written.
func (l Logs) AdoptEvents(ctx context.Context, node, chain string, from io.Reader) error {
	return adoptEvents.Call(ctx, l.members.Mesh(), node, chain, from, nil)
}

// Usage calls each with all of a node's usage, a page at a time.
func (l Logs) Usage(ctx context.Context, node string, each func(usage.Readings) error) error {
	for from := ""; ; {
		p, err := readReadings.Call(ctx, l.members.Mesh(), node, from)
		if err == nil {
			err = each(p.Readings)
		}
		from = p.Next
		if err != nil || from == "" {
			return err
		}
	}
}

// AdoptUsage gives a node one page of another node's usage.
func (l Logs) AdoptUsage(ctx context.Context, node string, readings usage.Readings) error {
	_, err := adoptReadings.Call(ctx, l.members.Mesh(), node, readings)
	return err
}

// ErrNoReceiver is the error of a node that must keep its logs.
var ErrNoReceiver = errors.New("no other node in its jurisdiction is serving")

// HandOver copies this node's logs to another node in its jurisdiction, so that the logs outlive this node.
func (l Logs) HandOver(ctx context.Context) error {
	nodes := l.members.Nodes()
	self := l.members.Self()
	ids := slices.Sorted(maps.Keys(nodes))
	i := slices.IndexFunc(ids, func(id string) bool {
		return id != self.ID && nodes[id].Serving() && nodes[id].Within(self.Jurisdiction)
	})
	if i < 0 {
		return ErrNoReceiver
	}
	receiver := ids[i]
	ctx, done := sandbox.Within(ctx, l.members.LeaseContext(receiver))
	defer done()
	chains, err := l.Chains(ctx, self.ID)
	if err != nil {
		return err
	}
	for _, chain := range chains {
		if chain == receiver {
			continue
		}
		if err := l.copyChain(ctx, chain, self.ID, receiver); err != nil {
			return err
		}
	}
	return l.Usage(ctx, self.ID, func(readings usage.Readings) error { return l.AdoptUsage(ctx, receiver, readings) })
}

func (l Logs) copyChain(ctx context.Context, chain, from, to string) error {
	r, w := io.Pipe()
	defer r.Close()
	go func() { w.CloseWithError(l.Events(ctx, from, chain, w)) }()
	return l.AdoptEvents(ctx, to, chain, r)
}

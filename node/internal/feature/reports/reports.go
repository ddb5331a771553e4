// Package reports reads the audit log and the usage meters. Each node keeps only what it has done itself, so a report
// asks every node, and merges the answers.
package reports

import (
	"cmp"
	"context"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/door/rest"
	"github.com/sandbar-edge/sandbar/node/internal/host"
	"github.com/sandbar-edge/sandbar/node/internal/ledger/audit"
	"github.com/sandbar-edge/sandbar/node/internal/ledger/usage"
)

// Routes adds the audit log and usage to the REST door.
func Routes(a *rest.API) {
	rest.Register(a, rest.Get("/v1/audit", "listAuditEvents", "List audit events, newest first"), listEvents)
	rest.Register(
		a,
		rest.Get("/v1/audit/export", "exportAuditEvents", "Export audit events as they are stored, oldest first"),
		func(_ context.Context, in *ExportQuery) (*rest.Streamed, error) { return serveExport(a.Closing, in) },
		rest.GivesBytes(jsonLinesType),
	)
	rest.Register(a, rest.Get("/v1/usage", "getNamespaceUsage", "Show what a namespace has used, on every node"),
		func(ctx context.Context, in *InNamespace) (*rest.JSON[Metered], error) {
			return rest.Answer(Usage(ctx, rest.Client(ctx), sandbox.Key{Namespace: in.Namespace}))
		})
	rest.Register(a, rest.Get(rest.SandboxPath+"/usage", "getUsage", "Show what a sandbox has used, on every node"),
		func(ctx context.Context, in *rest.Named) (*rest.JSON[Metered], error) {
			return rest.Answer(Usage(ctx, rest.Client(ctx), sandbox.Key{Name: in.SandboxName()}))
		})
}

// InNamespace lets the admin ask about any namespace.
type InNamespace struct {
	Namespace string `query:"namespace" doc:"The namespace to report on, if the admin token is used. The default is the namespace named default"`
}

var (
	queryEvents  = mesh.Method[audit.Query, audit.Part]{Name: "audit", Lane: mesh.Requests}
	readEvents   = mesh.Method[audit.Reading, []audit.Stretch]{Name: "audit.read", Lane: mesh.Requests}
	readMeter    = mesh.Method[meterKey, usage.Readings]{Name: "usage", Lane: mesh.Requests}
	forgetMeters = mesh.Method[[]string, struct{}]{Name: "usage.forget", Lane: mesh.Repair}
)

// Serve answers every node's questions about this node's log and meters.
func Serve(h *host.Host) {
	m := h.Registry.Members.Mesh()
	queryEvents.Serve(
		m,
		func(_ context.Context, _ string, q audit.Query) (audit.Part, error) { return h.Ledger.Audit.Query(q) },
	)
	readEvents.Serve(m, func(_ context.Context, _ string, r audit.Reading) ([]audit.Stretch, error) {
		return h.Ledger.Audit.Read(r)
	})
	readMeter.Serve(m, func(_ context.Context, _ string, key meterKey) (usage.Readings, error) {
		h.ReportUsage(key.Key)
		return h.Ledger.Usage.Of(key.ID)
	})
	forgetMeters.Serve(m, func(_ context.Context, _ string, ids []string) (_ struct{}, err error) {
		for _, id := range ids {
			err = cmp.Or(err, h.Ledger.Usage.Forget(id))
		}
		return struct{}{}, err
	})
}

// mayRead fails unless the caller has a scope for a sandbox, or without a name for its whole namespace. Only the admin
// may read about another namespace.
func mayRead(c auth.Caller, scope string, key sandbox.Key) error {
	if key.Namespace != c.Namespace {
		return cmp.Or(c.May(auth.Admin, ""), sandbox.CheckNamespace(key.Namespace))
	}
	return c.May(scope, key.Name)
}

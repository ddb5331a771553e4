package node

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/backups"
	"github.com/sandbar-edge/sandbar/node/internal/codepolicy"
	"github.com/sandbar-edge/sandbar/node/internal/feature/cluster"
	"github.com/sandbar-edge/sandbar/node/internal/feature/reports"
	"github.com/sandbar-edge/sandbar/node/internal/feature/sandboxes"
	"github.com/sandbar-edge/sandbar/node/internal/feature/terminals"
	"github.com/sandbar-edge/sandbar/node/internal/gate"
	"github.com/sandbar-edge/sandbar/node/internal/host"
	"github.com/sandbar-edge/sandbar/node/internal/ledger"
	"github.com/sandbar-edge/sandbar/node/internal/ledger/audit"
	"github.com/sandbar-edge/sandbar/node/internal/ledger/handoff"
	"github.com/sandbar-edge/sandbar/node/internal/ledger/metrics"
	"github.com/sandbar-edge/sandbar/node/internal/ledger/tracing"
	"github.com/sandbar-edge/sandbar/node/internal/ledger/usage"
	"github.com/sandbar-edge/sandbar/node/internal/pipeline"
)

// services are the parts of a node that stand on its records, its storage and its two tiers.
type services struct {
	*pipeline.Pipeline
	viewers *terminals.Viewers
	backups *backups.Backups
	logs    handoff.Logs
	// resuming waits for the sandboxes that this node has let go to wake on their next owners.
	resuming sync.WaitGroup
	// requests is the parent of every request's context. It ends when a shutdown stops waiting for requests.
	requests       context.Context
	cancelRequests context.CancelCauseFunc
}

// openServices builds the ledger, the gate, the host and the pipeline. Each needs only those before it.
func (n *Node) openServices(cfg Config, p parts, pool *isolates.Pool) (*services, error) {
	accounts, err := n.openLedger(cfg)
	if err != nil {
		return nil, err
	}
	tracer, err := tracing.Open(cfg.OTLPEndpoint, cfg.TraceRatio, cfg.Name, cfg.Region)
	if err != nil {
		return nil, err
	}
	n.onClose(tracer.Close)
	egressGate, err := n.openGate(cfg, p)
	if err != nil {
		return nil, err
	}
	h := host.New(host.Config{
		Registry:    n.registry,
		Storage:     n.storage,
		Isolates:    pool,
		VMs:         n.vms,
		Gate:        egressGate.Gate,
		Languages:   p.languages,
		Ledger:      accounts,
		Log:         cfg.Log,
		MemoryLimit: cfg.MemoryLimit,
	})

	s := &services{logs: handoff.Serve(n.registry, accounts.Audit, accounts.Usage)}
	s.requests, s.cancelRequests = context.WithCancelCause(context.Background())
	s.Pipeline = pipeline.New(s.requests, pipeline.Parts{
		Registry:   n.registry,
		Tokens:     auth.New(n.registry.Tokens, cfg.AdminToken, p.provider),
		Ledger:     accounts,
		Gate:       egressGate,
		Host:       h,
		CodePolicy: &codepolicy.Checker{Host: h},
		Tracer:     tracer,
		Log:        cfg.Log,
	})
	s.viewers = terminals.NewViewers(s.requests, s.Pipeline)
	s.backups = backups.Serve(backups.Config{
		Registry: n.registry,
		Storage:  n.storage,
		Logs:     s.logs,
		Gate:     egressGate,
		Share:    n.vms.ShareAll,
		Log:      cfg.Log,
	})
	sandboxes.Serve(h)
	reports.Serve(h)
	cluster.ServeRetirement(n.registry.Members, s.logs, cfg.Log, func() { n.end(ErrRetired) })
	return s, nil
}

func (n *Node) openLedger(cfg Config) (*ledger.Ledger, error) {
	id := n.registry.Members.Self().ID
	events, err := audit.Open(audit.Config{
		Node:      cfg.Name,
		ID:        id,
		Files:     func() (audit.Files, error) { return n.storage.Local() },
		Wrote:     n.storage.Logged,
		Retention: func(namespace string) sandbox.Duration { return n.registry.Policies.Get(namespace).AuditRetention },
	})
	if errors.Is(err, sandbox.Corrupt) {
		return nil, errors.New(`this node's audit log is damaged, and has no other copy; ` +
			`give it up with "sandbar recover audit", and start again`)
	}
	if err != nil {
		return nil, fmt.Errorf("opening this node's audit log: %w", err)
	}
	n.onClose(events.Close)
	n.storage.CountLogs(events.Sizes)
	meter, err := usage.Open(cfg.FS, cfg.FS.PathJoin(cfg.DataDir, "usage"), id, cfg.Log)
	if err != nil {
		return nil, err
	}
	n.onClose(meter.Close)
	return &ledger.Ledger{
		Members:  n.registry.Members,
		Policies: n.registry.Policies,
		Audit:    events,
		Usage:    meter,
		Metrics:  metrics.New(),
		Quotas:   ledger.NewQuotas(n.registry.Policies.Get),
		Log:      cfg.Log,
	}, nil
}

func (n *Node) openGate(cfg Config, p parts) (*gate.Gate, error) {
	settings, err := cfg.gate(p.api)
	if err != nil {
		return nil, err
	}
	settings.Members = n.registry.Members
	settings.Policies = n.registry.Policies
	settings.Secrets = n.registry.Secrets
	g, err := gate.Open(settings)
	if err == nil {
		n.onClose(g.Close)
	}
	return g, err
}

// Package ledger keeps a node's accounts: the audit log of what was done, the meters of what was used, and the rate
// limits that follow from that use.
//
// The pipeline reports each request here, and the host reports what happens outside any request. The ledger calls
// neither of them. Its subpackages store the audit log and the usage, export metrics and traces, and hand the logs
// of a retiring node to another node.
package ledger

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/ledger/audit"
	"github.com/sandbar-edge/sandbar/node/internal/ledger/metrics"
	"github.com/sandbar-edge/sandbar/node/internal/ledger/usage"
	"github.com/sandbar-edge/sandbar/placement"
)

// A Ledger is one node's accounts.
type Ledger struct {
	Members  *placement.Members
	Policies *placement.Policies
	Audit    *audit.Log
	Usage    *usage.Meter
	Metrics  *metrics.Metrics
	Quotas   *Quotas
	Log      *slog.Logger
}

// Outcome names how something ended, for the audit log and for metrics.
func Outcome(err error) string {
	switch {
	case err == nil:
		return "ok"
	case errors.Is(err, context.Canceled):
		return sandbox.RunCancelled
	}
	return string(sandbox.Public(err).Code)
}

// Record appends an event to a namespace's audit log. A failure is logged and counted.
func (l *Ledger) Record(namespace string, e audit.Event) {
	err := l.Audit.Append(namespace, e)
	if err == nil {
		return
	}
	l.Metrics.AuditFailures.Inc()
	l.Log.Error("an event is missing from the audit log", "namespace", namespace, "action", e.Action,
		"actor", e.Actor, "sandbox", e.Sandbox, "codeHash", e.CodeHash, "error", err)
}

// RecordCaller records what a caller did, and how that ended.
func (l *Ledger) RecordCaller(c auth.Caller, namespace string, e audit.Event, err error) {
	e.Actor = c.ID
	e.Client = c.Address
	e.RequestID = c.RequestID
	e.Outcome = Outcome(err)
	l.Record(namespace, e)
}

// RequireAdmin refuses every caller but the admin, and records who tried.
func (l *Ledger) RequireAdmin(c auth.Caller, action string) error {
	err := c.May(auth.Admin, "")
	if err != nil {
		l.RecordCaller(c, c.Namespace, audit.Event{Action: action}, err)
	}
	return err
}

// RecordAdmin records an action of the admin's that has succeeded.
func (l *Ledger) RecordAdmin(c auth.Caller, namespace, action, target string) {
	l.RecordCaller(c, namespace, audit.Event{Action: action, Target: target}, nil)
}

// RecordCode records what code in a sandbox did, and how that ended. A run without a sandbox has no name or ID.
func (l *Ledger) RecordCode(key sandbox.Key, sandboxID string, e audit.Event, err error) {
	e.Actor = "sandbox"
	e.Sandbox = key.Name
	e.SandboxID = sandboxID
	e.Outcome = Outcome(err)
	if err != nil && e.Action != "binding.call" {
		e.Detail = sandbox.Public(err).Detail
	}
	if strings.HasPrefix(e.Action, "egress.") {
		l.Metrics.Egress.WithLabelValues(e.Action, e.Outcome).Inc()
	}
	if key.Name == "" && !l.InDefaultJurisdiction(key.Namespace) {
		e.Target = ""
		e.Detail = ""
	}
	l.Record(key.Namespace, e)
}

// RecordAutomatic records what the node did to a sandbox of its own accord.
func (l *Ledger) RecordAutomatic(record *placement.Record, action, reason string) {
	l.Metrics.Automatic.WithLabelValues(action, reason).Inc()
	l.Record(record.Namespace, audit.Event{
		Actor:     "sandbar",
		Action:    action,
		Sandbox:   record.Name,
		SandboxID: record.ID,
		Target:    reason,
		Outcome:   "ok",
	})
}

// InDefaultJurisdiction reports whether this node is inside the jurisdiction of a namespace's default spec. Only then
// may the node store the content of that namespace's runs that have no sandbox.
func (l *Ledger) InDefaultJurisdiction(namespace string) bool {
	jurisdiction := l.Policies.Get(namespace).DefaultSpec.Jurisdiction
	return l.Policies.Fresh() && l.Members.Self().Within(jurisdiction)
}

// InEveryJurisdiction reports whether this node may store the content of any request in the cluster.
func (l *Ledger) InEveryJurisdiction() bool {
	for _, n := range l.Members.Nodes() {
		if !l.Members.Self().Within(n.Jurisdiction) {
			return false
		}
	}
	return l.Policies.Fresh()
}

// Spent meters what a sandbox has used. Without an ID, the use counts only for the namespace.
func (l *Ledger) Spent(namespace, sandboxID string, used usage.Totals) {
	l.Usage.Add(usage.OfNamespace(namespace), used)
	if sandboxID != "" {
		l.Usage.Add(sandboxID, used)
	}
	if used.CPUMs > 0 {
		l.Quotas.spendCPU(namespace, used.CPUMs)
	}
}

// WithoutValues returns a map for the audit log that has the same keys, and hides each value.
func WithoutValues(m map[string]string) map[string]string {
	m = maps.Clone(m)
	for key := range m {
		m[key] = "***"
	}
	return m
}

package service

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"strings"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/audit"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/placement"
)

// slowRun is when a run in progress gets an event of its own, so that one that
// brings the node down is on record.
const slowRun = 2 * time.Second

func (s *Service) noteIfSlow(c Caller, r op.Request) (finished func()) {
	noted := make(chan struct{})
	timer := time.AfterFunc(slowRun, func() {
		defer close(noted)
		e := s.event(c, r, s.Registry.Record(r.Key), "running")
		e.Action = "run.progress"
		s.record(c.Namespace, e)
	})
	return func() {
		if !timer.Stop() {
			<-noted
		}
	}
}

func (s *Service) event(c Caller, r op.Request, record *placement.Record, outcome string) audit.Event {
	target := cmp.Or(r.Path, r.Name)
	e := audit.Event{Actor: c.ID, Client: c.Address, Action: string(r.Kind), Sandbox: r.Key.Name, Target: target[:min(len(target), 4096)], Outcome: outcome}
	if record != nil {
		e.SandboxID = record.ID
	}
	if r.Run == nil {
		return e
	}
	e.Action, e.Language, e.Labels = string(op.Run), strings.ToLower(cmp.Or(r.Run.Language, "javascript")), r.Run.Labels
	e.Code, e.CodeHash = r.Run.Code, sandbox.Hash(sha256.Sum256([]byte(r.Run.Code))).String()
	if len(r.Run.Modules) > 0 {
		modules, _ := json.Marshal(r.Run.Modules)
		if e.ModulesHash = sandbox.Hash(sha256.Sum256(modules)).String(); len(modules) <= sandbox.MaxCodeBytes {
			e.Modules = r.Run.Modules
		}
	}
	// Someone who may not run code may not fill the log with it either.
	if s.Registry.Policy(c.Namespace).AuditCode != "text" || outcome == string(sandbox.Forbidden) {
		e.Code, e.Modules = "", nil
	}
	return e
}

func (s *Service) record(namespace string, e audit.Event) {
	if err := s.Audit.Append(namespace, e); err != nil {
		s.Metrics.AuditFailures.Inc()
		s.Log.Error("an event is missing from the audit log", "namespace", namespace, "action", e.Action, "actor", e.Actor, "sandbox", e.Sandbox, "codeHash", e.CodeHash, "error", err)
	}
}

// Automatic records what a sandbox's host did of its own accord.
func (s *Service) Automatic(record *placement.Record, action, reason string) {
	s.Metrics.Automatic.WithLabelValues(action, reason).Inc()
	s.record(record.Namespace, audit.Event{Actor: "sandbar", Action: action, Sandbox: record.Name, SandboxID: record.ID, Target: reason, Outcome: "ok"})
}

// Events returns a page of the audit log: the caller's namespace's, or for the
// admin, any namespace's.
func (s *Service) Events(c Caller, namespace, name, cursor string, limit int) (audit.Page, error) {
	name, namespace = cmp.Or(name, c.Sandbox), cmp.Or(namespace, c.Namespace)
	err := c.May(auth.Audit, name)
	if namespace != c.Namespace {
		err = cmp.Or(c.May(auth.Admin, ""), checkNamespace(namespace))
	}
	if err != nil {
		return audit.Page{}, err
	}
	return s.Audit.Query(namespace, name, cursor, limit)
}

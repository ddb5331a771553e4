package service

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/sandbar-edge/sandbar/internal/egress/policy"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/audit"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/placement"
)

// slowRun is when a run in progress gets an event of its own, so that one that
// brings the node down is on record.
const slowRun = 2 * time.Second

func (s *Service) noteIfSlow(r op.Request) (finished func()) {
	if r.Run == nil && r.Kind != op.Exec {
		return func() {}
	}
	noted := make(chan struct{})
	timer := time.AfterFunc(slowRun, func() {
		defer close(noted)
		e := s.event(r, "running", s.mayKeep(r))
		e.Action += ".progress"
		s.record(r.Key.Namespace, e)
	})
	return func() {
		if !timer.Stop() {
			<-noted
		}
	}
}

// audited leaves out reads, what was shed, visits to previews, a viewer's keys, the shelf, and a
// clock's deletion, which the host reports.
func audited(r op.Request, err error) bool {
	return !isKeys(r) && !r.Kind.Reads() && !r.IfExpired && r.Visitor == nil && r.Key.Namespace != sandbox.Shelf &&
		!errors.Is(err, sandbox.Overloaded)
}

func isKeys(r op.Request) bool { return r.Kind == op.Type && r.Terminal.ID != "" }

// mayKeep reports whether the content of a request that this node carries out may rest
// here. A sandbox's owner is inside its jurisdiction, but a one-shot run goes nowhere.
func (s *Service) mayKeep(r op.Request) bool {
	return r.Kind != op.RunOnce ||
		s.Registry.Trusts() && s.Registry.Self().Within(s.Registry.Policy(r.Key.Namespace).DefaultSpec.Jurisdiction)
}

// oneJurisdiction reports whether this node may keep the content of any request.
func (s *Service) oneJurisdiction() bool {
	for _, n := range s.Registry.Nodes() {
		if !s.Registry.Self().Within(n.Jurisdiction) {
			return false
		}
	}
	return s.Registry.Trusts()
}

// event describes a request; with content, its path, labels and code too.
func (s *Service) event(r op.Request, outcome string, content bool) audit.Event {
	e := audit.Event{
		Actor:     r.Actor.ID,
		Client:    r.Actor.Client,
		RequestID: r.Actor.RequestID,
		Action:    string(r.Kind),
		Sandbox:   r.Key.Name,
		SandboxID: s.sandboxID(r),
		Outcome:   outcome,
	}
	if target := cmp.Or(r.Path, r.Name, r.Region); content {
		if r.Kind == op.Rename {
			target += " → " + r.Name
		}
		e.Target = target[:min(len(target), 4096)]
	}
	if content && outcome != string(sandbox.Forbidden) {
		e.Settings = loggable(r.Patch)
	}
	if r.Port != 0 {
		e.Target = strconv.Itoa(r.Port)
	} else if r.Terminal != nil {
		e.Target = r.Terminal.Session
	}
	switch {
	case r.Exec != nil && r.Exec.Command != "":
		r.Run = &sandbox.Run{Code: r.Exec.Command, Language: "bash"}
	case r.Exec != nil:
		argv, _ := json.Marshal(r.Exec.Argv)
		r.Run = &sandbox.Run{Code: string(argv), Language: "argv"}
	case r.Run == nil:
		return e
	default:
		e.Action = string(op.Run)
	}
	e.Language = strings.ToLower(cmp.Or(r.Run.Language, "javascript"))
	e.Code, e.CodeHash = r.Run.Code, sandbox.Hash(sha256.Sum256([]byte(r.Run.Code))).String()
	if len(r.Run.Modules) > 0 {
		modules, _ := json.Marshal(r.Run.Modules)
		e.ModulesHash = sandbox.Hash(sha256.Sum256(modules)).String()
		if len(modules) <= sandbox.MaxCodeBytes {
			e.Modules = r.Run.Modules
		}
	}
	if content {
		e.Labels = r.Run.Labels
		e.Bindings = r.Run.Bindings
	}
	// Someone who may not run code may not fill the log with it either.
	if !content || s.Registry.Policy(r.Key.Namespace).AuditCode != "text" || outcome == string(sandbox.Forbidden) {
		e.Code = ""
		e.Modules = nil
	}
	return e
}

// loggable returns the fields of a spec that a patch sets, or nil. It leaves out the values of variables, and what a
// rule adds to requests word for word, since either may be a credential that is not kept as a secret.
func loggable(patch sandbox.Patch) json.RawMessage {
	if reflect.ValueOf(patch).IsZero() {
		return nil
	}
	settings := struct {
		sandbox.Spec
		UnsetEnv    []string `json:"unsetEnv,omitempty"`
		UnsetLabels []string `json:"unsetLabels,omitempty"`
	}{patch.Set, patch.UnsetEnv, patch.UnsetLabels}
	settings.Env, settings.Network = unvalued(settings.Env), policy.Redacted(cmp.Or(settings.Network, patch.Extend))
	text, _ := json.Marshal(settings)
	return text
}

// Record audits what code did.
func (s *Service) Record(key sandbox.Key, sandboxID string, e audit.Event, err error) {
	e.Actor, e.Sandbox, e.SandboxID, e.Outcome = "sandbox", key.Name, sandboxID, outcome(op.Event{}, err)
	if err != nil && e.Action != "binding.call" {
		e.Detail = sandbox.Public(err).Detail
	}
	if strings.HasPrefix(e.Action, "egress.") {
		s.Metrics.Egress.WithLabelValues(e.Action, e.Outcome).Inc()
	}
	if key.Name == "" && !s.mayKeep(op.Request{Kind: op.RunOnce, Key: key}) {
		e.Target = ""
		e.Detail = ""
	}
	s.record(key.Namespace, e)
}

func (s *Service) record(namespace string, e audit.Event) {
	if err := s.Audit.Append(namespace, e); err != nil {
		s.Metrics.AuditFailures.Inc()
		s.Log.Error(
			"an event is missing from the audit log",
			"namespace",
			namespace,
			"action",
			e.Action,
			"actor",
			e.Actor,
			"sandbox",
			e.Sandbox,
			"codeHash",
			e.CodeHash,
			"error",
			err,
		)
	}
}

// Automatic records what a sandbox's host did of its own accord.
func (s *Service) Automatic(record *placement.Record, action, reason string) {
	s.Metrics.Automatic.WithLabelValues(action, reason).Inc()
	s.record(
		record.Namespace,
		audit.Event{
			Actor:     "sandbar",
			Action:    action,
			Sandbox:   record.Name,
			SandboxID: record.ID,
			Target:    reason,
			Outcome:   "ok",
		},
	)
}

// did gives an event its actor.
func (c Caller) did(e audit.Event) audit.Event {
	e.Actor = c.ID
	e.Client = c.Address
	e.RequestID = c.RequestID
	return e
}

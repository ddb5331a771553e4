package pipeline

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"time"

	"github.com/sandbar-edge/sandbar/internal/egress/policy"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/ledger"
	"github.com/sandbar-edge/sandbar/node/internal/ledger/audit"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// After slowRun, a run in progress gets an event of its own. A run that brings the node down is then on record.
const slowRun = 2 * time.Second

const maxTargetBytes = 4096

// outcomeOf names how an operation ended.
func outcomeOf(finished op.Finished, err error) string {
	switch {
	case err != nil:
		return ledger.Outcome(err)
	case finished.Result != nil && finished.Result.Error != nil:
		return finished.Result.Error.Code
	case finished.Exited != nil && finished.Exited.TimedOut:
		return sandbox.RunTimeout
	case finished.Exited != nil && finished.Exited.ExitCode != 0:
		return "failed"
	}
	return "ok"
}

// isAudited leaves out reads, requests that were shed under load, and the node's work on its own hidden namespace.
func isAudited(r op.Request, err error) bool {
	return !r.Op.Reads && !r.Audit().Skip && r.Key.Namespace != sandbox.ImageNamespace &&
		!errors.Is(err, sandbox.Overloaded)
}

// mayStoreContent reports whether this node may store the paths and the code of a request that it carries out.
// A sandbox's owner is always inside the sandbox's jurisdiction, but a run without a sandbox stays where it entered.
func (p *Pipeline) mayStoreContent(r op.Request) bool {
	return !r.Op.WithoutSandbox || p.Ledger.InDefaultJurisdiction(r.Key.Namespace)
}

// auditIfSlow audits a run or a command as "running", unless ended is called within slowRun.
func (p *Pipeline) auditIfSlow(r op.Request) (ended func()) {
	if !r.Op.Finishes {
		return func() {}
	}
	recorded := make(chan struct{})
	timer := time.AfterFunc(slowRun, func() {
		defer close(recorded)
		e := p.auditEvent(r, "running", p.mayStoreContent(r))
		e.Action += ".progress"
		p.Ledger.Record(r.Key.Namespace, e)
	})
	return func() {
		if !timer.Stop() {
			<-recorded
		}
	}
}

func (p *Pipeline) auditExecution(r op.Request, outcome string, finished op.Finished, findings []string) {
	withContent := p.mayStoreContent(r)
	e := p.auditEvent(r, outcome, withContent)
	e.Usage = usageOf(finished)
	e.Paths = finished.Changed.Paths
	e.PathsOmitted = finished.Changed.Omitted
	if withContent {
		e.Findings = findings
	}
	p.Ledger.Record(r.Key.Namespace, e)
}

func (p *Pipeline) auditEvent(r op.Request, outcome string, withContent bool) audit.Event {
	e := describe(r, outcome, withContent)
	e.SandboxID = p.sandboxID(r)
	if e.CodeHash != "" && p.Registry.Policies.Get(r.Key.Namespace).AuditCode != "text" {
		e.Code = ""
		e.Modules = nil
	}
	return e
}

// describe returns a request's audit event. Only withContent does the event have paths, settings, labels and code.
func describe(r op.Request, outcome string, withContent bool) audit.Event {
	e := audit.Event{
		Actor:     r.Actor.ID,
		Client:    r.Actor.Client,
		RequestID: r.Actor.RequestID,
		Action:    r.Op.Name,
		Sandbox:   r.Key.Name,
		Outcome:   outcome,
	}
	if own := r.Audit(); withContent || own.NotContent {
		e.Target = own.Target[:min(len(own.Target), maxTargetBytes)]
	}
	// A caller who may not make a request may not fill the log with that request's text either.
	withText := withContent && outcome != string(sandbox.Forbidden)
	if settings := r.Settings(); settings != nil && withText {
		e.Settings = redactedSettings(*settings)
	}
	run := asRun(r.Code())
	if run == nil {
		return e
	}
	if r.Code().Run != nil {
		e.Action = "run" // The log has one action for runs, with or without a sandbox.
	}
	describeCode(&e, run, withText)
	if withContent {
		e.Labels = run.Labels
		e.Bindings = run.Bindings
	}
	return e
}

// asRun gives a command the form of a run, so that the log describes both alike. It returns nil if there is no code.
func asRun(code op.Code) *sandbox.Run {
	switch {
	case code.Exec == nil:
		return code.Run
	case code.Exec.Command != "":
		return &sandbox.Run{Code: code.Exec.Command, Language: "bash"}
	}
	argv, _ := json.Marshal(code.Exec.Argv)
	return &sandbox.Run{Code: string(argv), Language: "argv"}
}

func describeCode(e *audit.Event, run *sandbox.Run, withText bool) {
	e.Language = strings.ToLower(cmp.Or(run.Language, "javascript"))
	e.CodeHash = sandbox.Hash(sha256.Sum256([]byte(run.Code))).String()
	if withText {
		e.Code = run.Code
	}
	if len(run.Modules) == 0 {
		return
	}
	modules, _ := json.Marshal(run.Modules)
	e.ModulesHash = sandbox.Hash(sha256.Sum256(modules)).String()
	if withText && len(modules) <= sandbox.MaxCodeBytes {
		e.Modules = run.Modules
	}
}

// redactedSettings returns the fields that a patch sets, or nil. It hides the values of variables and of the headers
// that rules add, since either may be a credential that is not stored as a secret.
func redactedSettings(patch sandbox.Patch) json.RawMessage {
	if reflect.ValueOf(patch).IsZero() {
		return nil
	}
	settings := struct {
		sandbox.Spec
		UnsetEnv    []string `json:"unsetEnv,omitempty"`
		UnsetLabels []string `json:"unsetLabels,omitempty"`
	}{patch.Set, patch.UnsetEnv, patch.UnsetLabels}
	settings.Env = ledger.WithoutValues(settings.Env)
	settings.Network = policy.Redacted(cmp.Or(settings.Network, patch.Extend))
	text, _ := json.Marshal(settings)
	return text
}

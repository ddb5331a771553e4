// Package codepolicy decides whether a namespace runs a piece of code.
//
// A namespace may have allow-lists for commands, imports and bindings, and may ask for a scan. The Checker has the code
// parsed in a jailed worker, which reports facts such as "line 3 imports os". The functions in verdict.go then compare
// those facts with the namespace's policy.
package codepolicy

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/host"
	"github.com/sandbar-edge/sandbar/node/internal/ledger/usage"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/placement"
)

// maxScripts is how many of the scripts that a command names are read and scanned.
const maxScripts = 8

// scannedLanguages are those that have a parser.
var scannedLanguages = []string{"javascript", "typescript", "python", "bash"}

// CanScan reports whether a language has a parser.
func CanScan(language string) bool { return slices.Contains(scannedLanguages, language) }

// A Checker checks code on one node.
type Checker struct{ Host *host.Host }

// Check refuses code that its namespace does not run. It returns the findings that the audit log should have.
// A key without a name stands for code that has no sandbox.
func (c *Checker) Check(ctx context.Context, key sandbox.Key, code op.Code) (findings []string, _ error) {
	if code.Run == nil && code.Exec == nil {
		return nil, nil
	}
	if err := c.Host.Ledger.Quotas.AdmitWork(key.Namespace); err != nil {
		return nil, err
	}
	p := c.Host.Registry.Policies.Get(key.Namespace)
	if needed, err := needsScan(p, code, c.Host.Languages); !needed {
		return nil, err
	}
	facts, err := c.factsWithScripts(ctx, key, p, code)
	if err != nil {
		return nil, err
	}
	facts = slices.DeleteFunc(facts, func(f sandbox.Fact) bool { return importsOwnModule(code.Run, f) })
	switch scan := judge(p, facts); {
	case scan.Refused:
		return scan.Findings, sandbox.PolicyDenied.Errorf(
			"the namespace does not run this: %s. Change the code, "+
				"or have the operator change its allow-lists or its scan",
			strings.Join(scan.Findings, "; "),
		)
	case p.Scan == "warn":
		return scan.Findings, nil
	}
	return nil, nil
}

// Scan scans code for a namespace, and runs none of it.
func (c *Checker) Scan(ctx context.Context, namespace string, source sandbox.Source) (Scan, error) {
	facts, err := c.facts(ctx, sandbox.Key{Namespace: namespace}, []sandbox.Source{source})
	return judge(c.Host.Registry.Policies.Get(namespace), facts), err
}

func (c *Checker) facts(ctx context.Context, key sandbox.Key, sources []sandbox.Source) ([]sandbox.Fact, error) {
	facts, cpuMs, err := c.Host.Isolates.Scan(ctx, key.Namespace, sources)
	c.Host.Ledger.Spent(key.Namespace, c.Host.Registry.Sandboxes.LastID(key), usage.Totals{CPUMs: max(cpuMs, 0)})
	return facts, err
}

// factsWithScripts also scans the scripts that the code gives to an interpreter, as in "python3 job.py".
func (c *Checker) factsWithScripts(
	ctx context.Context, key sandbox.Key, p placement.Policy, code op.Code,
) ([]sandbox.Fact, error) {
	facts, err := c.facts(ctx, key, sourcesOf(code))
	if err != nil || key.Name == "" || p.Scan == "off" && p.AllowImports == nil {
		return facts, err
	}
	var scripts []sandbox.Source
	for _, f := range facts {
		if f.Kind == "script" && len(scripts) < maxScripts {
			text, err := c.readScript(ctx, key, scriptPath(code, f.Name))
			if err != nil {
				return nil, err
			}
			scripts = append(
				scripts,
				sandbox.Source{Name: f.Name, Language: languageOf(f.Name, f.Language), Code: text},
			)
		}
	}
	if len(scripts) == 0 {
		return facts, nil
	}
	more, err := c.facts(ctx, key, scripts)
	return append(facts, more...), err
}

// readScript returns "" for a script that is outside the workspace, or that cannot be opened. It may not exist yet.
// It fails if the sandbox cannot wake or its files cannot be confirmed, so that no script goes unscanned for that
// reason.
func (c *Checker) readScript(ctx context.Context, key sandbox.Key, name string) (string, error) {
	if sandbox.Below(sandbox.Home, name) {
		if record, _ := c.Host.Registry.Sandboxes.Find(ctx, key); record != nil && record.Spec.AtHome() {
			name = sandbox.Root + strings.TrimPrefix(name, sandbox.Home)
		}
	}
	if !sandbox.Below(sandbox.Root, name) {
		return "", nil
	}
	var text []byte
	err := c.Host.WhileAwake(ctx, key, func(s *host.Awake) error {
		f, err := s.Files(ctx).Open(name)
		if err != nil {
			return nil
		}
		defer f.Close()
		text, err = io.ReadAll(io.LimitReader(sandbox.Whole(f), sandbox.MaxCodeBytes))
		return cmp.Or(err, s.Durability.ConfirmRead()) // The findings quote the script.
	})
	return string(text), err
}

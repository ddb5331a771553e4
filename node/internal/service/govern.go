package service

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/node/internal/usage"
	"github.com/sandbar-edge/sandbar/placement"
)

const (
	// maxScripts that a command names are read and scanned.
	maxScripts = 8
	// maxFindings of one scan are reported.
	maxFindings = 20
)

// harmless are the shell's own commands that start no other, which need no listing.
var harmless = strings.Fields(
	": [ break cd continue echo exit false printf pwd read return set shift test true umask unset wait",
)

// scanned are the languages that have a parser.
var scanned = []string{"javascript", "typescript", "python", "bash"}

// A Scan is what some code holds, and what its namespace makes of that.
type Scan struct {
	Facts    []sandbox.Fact `json:"facts" nullable:"false"`
	Findings []string       `json:"findings" nullable:"false" doc:"Risks, and what the allow-lists lack"`
	Refused  bool           `json:"refused" doc:"The namespace would not run it"`
}

func listed(allowed *[]string, name string, below ...string) bool {
	return allowed == nil || slices.ContainsFunc(*allowed, func(entry string) bool {
		entry = strings.TrimPrefix(entry, "node:")
		return entry == name || slices.ContainsFunc(below, func(separator string) bool {
			return strings.HasPrefix(name, entry+separator)
		})
	})
}

// breach says what an allow-list lacks for a fact, or "".
func breach(p placement.Policy, f sandbox.Fact) string {
	own := strings.HasPrefix(f.Name, ".") || strings.HasPrefix(f.Name, "/") || strings.HasPrefix(f.Name, "#")
	switch {
	case f.Kind == "command" && f.Name == "" && p.AllowCommands != nil:
		return "a command whose name is made at run time cannot be held to the namespace's allowCommands"
	case f.Kind == "command" && !slices.Contains(harmless, f.Name) && !listed(p.AllowCommands, f.Name):
		return fmt.Sprintf("%q is not in the namespace's allowCommands", f.Name)
	case f.Kind == "import" && !own &&
		!listed(p.AllowImports, strings.TrimPrefix(f.Name, "node:"),
			map[bool]string{true: ".", false: "/"}[f.Language == "python"]):
		return fmt.Sprintf("%q is not in the namespace's allowImports", f.Name)
	}
	return ""
}

func judge(p placement.Policy, facts []sandbox.Fact) Scan {
	var refusals, warnings []string
	for _, f := range facts {
		where := fmt.Sprintf("%.100s:%d: ", f.Source, f.Line)
		switch lacks := breach(p, f); {
		case lacks != "":
			refusals = append(refusals, where+lacks)
		case f.Kind == "risk" && p.Scan == "block":
			refusals = append(refusals, where+f.Name)
		case f.Kind == "risk":
			warnings = append(warnings, where+f.Name)
		}
	}
	findings := append(append([]string{}, refusals...), warnings...)
	return Scan{append([]sandbox.Fact{}, facts...), findings[:min(len(findings), maxFindings)], len(refusals) > 0}
}

func (s *Service) scan(ctx context.Context, key sandbox.Key, sources []sandbox.Source) ([]sandbox.Fact, error) {
	facts, cpuMs, err := s.host.Isolates.Scan(ctx, key.Namespace, sources)
	s.Spent(key.Namespace, s.Registry.LastID(key), usage.Totals{CPUMs: max(cpuMs, 0)})
	return facts, err
}

// Scan scans code, and runs none.
func (s *Service) Scan(ctx context.Context, c Caller, source sandbox.Source) (scan Scan, err error) {
	source.Language = strings.ToLower(cmp.Or(source.Language, "javascript"))
	if !slices.Contains(scanned, source.Language) {
		return scan, sandbox.Invalid.Errorf(
			"language %.40q cannot be scanned; use javascript, typescript, python or bash",
			source.Language,
		)
	}
	if err := cmp.Or(
		(&sandbox.Run{Code: source.Code}).Check(),
		c.May(auth.Run, c.Sandbox),
		s.Registry.Trusted(ctx),
		s.quotas.admitWork(c.Namespace),
	); err != nil {
		return scan, err
	}
	err = s.admitted(ctx, c, func(ctx context.Context) error {
		facts, err := s.scan(ctx, sandbox.Key{Namespace: c.Namespace}, []sandbox.Source{source})
		scan = judge(s.Registry.Policy(c.Namespace), facts)
		return err
	})
	return scan, err
}

func sourcesOf(r op.Request) (sources []sandbox.Source) {
	e := r.Exec
	if e != nil && e.Command != "" {
		return []sandbox.Source{{Name: "command", Language: "bash", Code: e.Command, Stdin: scannable(e.Input())}}
	}
	if e != nil {
		argv, _ := json.Marshal(e.Argv)
		return []sandbox.Source{{Name: "argv", Language: "argv", Code: string(argv), Stdin: scannable(e.Input())}}
	}
	own := cmp.Or(r.Run.Language, "javascript")
	sources = append(
		sources,
		sandbox.Source{Name: "code", Language: own, Code: r.Run.Code, Stdin: scannable([]byte(r.Run.Stdin))},
	)
	if r.Run.JavaScript() {
		own = "javascript"
	}
	for name, code := range r.Run.Modules {
		if language := languageOf(name, own); path.Ext(name) != ".json" {
			sources = append(sources, sandbox.Source{Name: name, Language: language, Code: code})
		}
	}
	slices.SortFunc(sources[1:], func(a, b sandbox.Source) int { return cmp.Compare(a.Name, b.Name) })
	return sources
}

func scannable(input []byte) string { return string(input[:min(len(input), sandbox.MaxCodeBytes)]) }

func languageOf(name, otherwise string) string {
	if slices.Contains([]string{".ts", ".mts", ".cts", ".tsx"}, path.Ext(name)) {
		return "typescript"
	}
	return otherwise
}

// govern refuses code that its namespace does not run, and returns what a scan found.
func (s *Service) govern(ctx context.Context, r op.Request) (findings []string, _ error) {
	if r.Run == nil && r.Exec == nil {
		return nil, nil
	}
	p := s.Registry.Policy(r.Key.Namespace)
	if err := s.quotas.admitWork(r.Key.Namespace); err != nil {
		return nil, err
	}
	if r.Run != nil && p.AllowBindings != nil {
		for _, name := range r.Run.Bindings {
			if !sandbox.Grants(*p.AllowBindings, name) {
				return nil, sandbox.PolicyDenied.Errorf(
					"%q is not in the namespace's allowBindings; leave it out, or have the operator add it",
					name,
				)
			}
		}
	}
	commands := r.Exec != nil || !r.Run.JavaScript()
	if r.Run != nil && commands && r.Run.Language != "bash" {
		if err := s.governLanguage(p, r.Run.Language); err != nil || !slices.Contains(scanned, r.Run.Language) {
			return nil, err
		}
	}
	if p.Scan == "off" && p.AllowImports == nil && (p.AllowCommands == nil || !commands) {
		return nil, nil
	}
	facts, err := s.scan(ctx, r.Key, sourcesOf(r))
	var scripts []sandbox.Source
	if err == nil && r.Kind != op.RunOnce && (p.Scan != "off" || p.AllowImports != nil) {
		scripts = s.scripts(ctx, r, facts)
	}
	if len(scripts) > 0 {
		var more []sandbox.Fact
		more, err = s.scan(ctx, r.Key, scripts)
		facts = append(facts, more...)
	}
	switch scan := judge(p, slices.DeleteFunc(facts, func(f sandbox.Fact) bool { return importsOwn(r.Run, f) })); {
	case err != nil:
		return nil, err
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

// importsOwn reports whether a fact is that Python imports one of its run's modules.
func importsOwn(run *sandbox.Run, f sandbox.Fact) bool {
	if run == nil || f.Kind != "import" || f.Language != "python" {
		return false
	}
	for name := strings.ReplaceAll(f.Name, ".", "/"); name != "." && name != "/"; name = path.Dir(name) {
		for _, suffix := range []string{"", ".py", "/__init__.py"} {
			if _, given := run.Modules[name+suffix]; given {
				return true
			}
		}
	}
	return false
}

// governLanguage holds a run to what would hold for the command that it stands for.
func (s *Service) governLanguage(p placement.Policy, name string) error {
	language, err := s.Languages.Find(name)
	switch {
	case err != nil:
		return err
	case !listed(p.AllowCommands, language.Needs):
		return sandbox.PolicyDenied.Errorf(
			"%s needs %q, which is not in the namespace's allowCommands",
			name,
			language.Needs,
		)
	case !slices.Contains(scanned, name) && (p.Scan == "block" || p.AllowImports != nil):
		return sandbox.PolicyDenied.Errorf(
			"the namespace runs only code that it can scan, and %s is not; use %s",
			name,
			strings.Join(scanned, ", "),
		)
	}
	return nil
}

// scripts reads those in the workspace that a command gives to an interpreter. One may not exist yet.
func (s *Service) scripts(ctx context.Context, r op.Request, facts []sandbox.Fact) (sources []sandbox.Source) {
	var cwd string
	if r.Exec != nil {
		cwd = r.Exec.Cwd
	} else {
		cwd = r.Run.Cwd
	}
	for _, f := range facts {
		if f.Kind != "script" || len(sources) == maxScripts {
			continue
		}
		read := op.Request{
			Kind:  op.ReadFile,
			Key:   r.Key,
			Path:  path.Clean(f.Name),
			Range: fmt.Sprint("bytes=0-", sandbox.MaxCodeBytes-1),
		}
		if !path.IsAbs(f.Name) {
			read.Path = path.Join(sandbox.Absolute(cwd), f.Name)
		}
		if sandbox.Below(sandbox.Home, read.Path) {
			if record, _ := s.Registry.Find(ctx, r.Key); record != nil && record.Spec.AtHome() {
				read.Path = sandbox.Root + strings.TrimPrefix(read.Path, sandbox.Home)
			}
		}
		var code bytes.Buffer
		if sandbox.Below(sandbox.Root, read.Path) {
			s.host.Do(ctx, read, nil, func(e op.Event) error {
				code.Write(e.Data)
				return nil
			})
		}
		sources = append(
			sources,
			sandbox.Source{Name: f.Name, Language: languageOf(f.Name, f.Language), Code: code.String()},
		)
	}
	return sources
}

package codepolicy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/languages"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/placement"
)

// maxFindings is how many findings one scan reports.
const maxFindings = 20

// harmlessBuiltins are the shell's own commands that start no other program. No allow-list needs to name them.
var harmlessBuiltins = strings.Fields(
	": [ break cd continue echo exit false printf pwd read return set shift test true umask unset wait")

// A Scan has the facts about some code, and the namespace's verdict on them.
type Scan struct {
	Facts    []sandbox.Fact `json:"facts" nullable:"false"`
	Findings []string       `json:"findings" nullable:"false" doc:"The risks in the code, and the imports and commands that the namespace's allow-lists lack"`
	Refused  bool           `json:"refused" doc:"Whether the namespace would refuse to run the code"`
}

// needsScan makes the checks that need no parser. It reports whether the code has passed them and must be scanned.
func needsScan(p placement.Policy, code op.Code, table languages.Table) (bool, error) {
	run := code.Run
	if run != nil {
		if err := checkBindings(p, run.Bindings); err != nil {
			return false, err
		}
	}
	canStartCommands := run == nil || !run.JavaScript()
	if run != nil && canStartCommands && run.Language != "bash" {
		if err := checkLanguage(p, run.Language, table); err != nil || !CanScan(run.Language) {
			return false, err
		}
	}
	return p.Scan != "off" || p.AllowImports != nil || p.AllowCommands != nil && canStartCommands, nil
}

func checkBindings(p placement.Policy, names []string) error {
	for _, name := range names {
		if p.AllowBindings != nil && !sandbox.Grants(*p.AllowBindings, name) {
			return sandbox.PolicyDenied.Errorf(
				"%q is not in the namespace's allowBindings; leave it out, or have the operator add it", name)
		}
	}
	return nil
}

// checkLanguage treats a run like the command that starts its language's interpreter or compiler.
func checkLanguage(p placement.Policy, name string, table languages.Table) error {
	language, err := table.Find(name)
	switch {
	case err != nil:
		return err
	case !isListed(p.AllowCommands, language.Needs, ""):
		return sandbox.PolicyDenied.Errorf(
			"%s needs %q, which is not in the namespace's allowCommands",
			name,
			language.Needs,
		)
	case !CanScan(name) && (p.Scan == "block" || p.AllowImports != nil):
		return sandbox.PolicyDenied.Errorf("the namespace runs only code that it can scan, and %s is not; use %s",
			name, strings.Join(scannedLanguages, ", "))
	}
	return nil
}

// isListed reports whether an allow-list has a name. A nil list allows everything. With a separator, an entry also
// allows the names below it: "os" then allows "os.path".
func isListed(allowed *[]string, name, separator string) bool {
	return allowed == nil || slices.ContainsFunc(*allowed, func(entry string) bool {
		entry = strings.TrimPrefix(entry, "node:")
		return entry == name || separator != "" && strings.HasPrefix(name, entry+separator)
	})
}

// missingEntry says what an allow-list lacks for a fact. It returns "" if the fact is allowed.
func missingEntry(p placement.Policy, f sandbox.Fact) string {
	switch {
	case f.Kind == "command" && f.Name == "" && p.AllowCommands != nil:
		return "a command whose name is made at run time cannot be held to the namespace's allowCommands"
	case f.Kind == "command" && !slices.Contains(harmlessBuiltins, f.Name) && !isListed(p.AllowCommands, f.Name, ""):
		return fmt.Sprintf("%q is not in the namespace's allowCommands", f.Name)
	case f.Kind == "import" && !allowsImport(p, f):
		return fmt.Sprintf("%q is not in the namespace's allowImports", f.Name)
	}
	return ""
}

func allowsImport(p placement.Policy, f sandbox.Fact) bool {
	if strings.IndexAny(f.Name, "./#") == 0 { // This names one of the sandbox's own files.
		return true
	}
	separator := "/"
	if f.Language == "python" {
		separator = "."
	}
	return isListed(p.AllowImports, strings.TrimPrefix(f.Name, "node:"), separator)
}

// judge lists the refusals before the warnings.
func judge(p placement.Policy, facts []sandbox.Fact) Scan {
	var refusals, warnings []string
	for _, f := range facts {
		where := fmt.Sprintf("%.100s:%d: ", f.Source, f.Line)
		switch missing := missingEntry(p, f); {
		case missing != "":
			refusals = append(refusals, where+missing)
		case f.Kind == "risk" && p.Scan == "block":
			refusals = append(refusals, where+f.Name)
		case f.Kind == "risk":
			warnings = append(warnings, where+f.Name)
		}
	}
	findings := append([]string{}, slices.Concat(refusals, warnings)...)
	return Scan{
		Facts:    append([]sandbox.Fact{}, facts...),
		Findings: findings[:min(len(findings), maxFindings)],
		Refused:  len(refusals) > 0,
	}
}

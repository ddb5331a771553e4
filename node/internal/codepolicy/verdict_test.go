package codepolicy

import (
	"errors"
	"slices"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/languages"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/placement"
)

func TestAllowListsCoverANameAndWhatIsBelowIt(t *testing.T) {
	p := placement.Policy{AllowImports: &[]string{"os", "node:fs"}, AllowCommands: &[]string{"git"}}
	for _, c := range []struct {
		kind, language, name string
		allowed              bool
	}{
		{"import", "python", "os.path", true},
		{"import", "python", "ossaudiodev", false},
		{"import", "javascript", "fs/promises", true},
		{"import", "javascript", "node:os", true},
		{"import", "javascript", "fs.extra", false},
		{"import", "javascript", "./own.js", true},
		{"command", "bash", "git", true},
		{"command", "bash", "cd", true},
		{"command", "bash", "git/x", false},
		{"command", "bash", "", false},
	} {
		fact := sandbox.Fact{Kind: c.kind, Language: c.language, Name: c.name}
		if scan := judge(p, []sandbox.Fact{fact}); scan.Refused == c.allowed {
			t.Errorf("%+v: %v", c, scan.Findings)
		}
		if scan := judge(placement.Policy{}, []sandbox.Fact{fact}); scan.Refused {
			t.Errorf("%+v is refused without any list", c)
		}
	}
}

func TestARiskRefusesOnlyUnderBlockAndIsListedAfterRefusals(t *testing.T) {
	risk := sandbox.Fact{Kind: "risk", Name: "a fork bomb", Source: "code", Line: 1}
	command := sandbox.Fact{Kind: "command", Name: "rm", Source: "code", Line: 2}
	if judge(placement.Policy{Scan: "warn"}, []sandbox.Fact{risk}).Refused {
		t.Error("a risk is refused under warn")
	}
	if !judge(placement.Policy{Scan: "block"}, []sandbox.Fact{risk}).Refused {
		t.Error("a risk is allowed under block")
	}
	got := judge(placement.Policy{Scan: "warn", AllowCommands: &[]string{}}, []sandbox.Fact{risk, command}).Findings
	want := []string{`code:2: "rm" is not in the namespace's allowCommands`, "code:1: a fork bomb"}
	if !slices.Equal(got, want) {
		t.Errorf("the findings are %q", got)
	}
}

func TestCodeIsScannedOnlyWhenThePolicyCouldRefuseIt(t *testing.T) {
	table, err := languages.Load("")
	if err != nil {
		t.Fatal(err)
	}
	runIn := func(language string) op.Code { return op.Code{Run: &sandbox.Run{Language: language}} }
	off := placement.Policy{Scan: "off"}
	commands := placement.Policy{Scan: "off", AllowCommands: &[]string{"python3"}}
	for i, c := range []struct {
		policy placement.Policy
		code   op.Code
		want   string
	}{
		{off, op.Code{Exec: &sandbox.Exec{}}, "skip"},
		{commands, op.Code{Exec: &sandbox.Exec{}}, "scan"},
		{commands, runIn("javascript"), "skip"},
		{commands, runIn("python"), "scan"},
		{commands, runIn("c"), "refuse"},
		{placement.Policy{Scan: "warn"}, runIn("c"), "skip"},
		{placement.Policy{Scan: "block"}, runIn("c"), "refuse"},
	} {
		got := "skip"
		if needed, err := needsScan(c.policy, c.code, table); errors.Is(err, sandbox.PolicyDenied) {
			got = "refuse"
		} else if needed {
			got = "scan"
		}
		if got != c.want {
			t.Errorf("case %d gives %s; want %s", i, got, c.want)
		}
	}
}

func TestARunsModulesAreScannedByTheirOwnLanguageAndAreNotForeignImports(t *testing.T) {
	run := &sandbox.Run{
		Language: "typescript",
		Modules:  map[string]string{"b.ts": "", "a.js": "", "c.json": "", "p/q.py": ""},
	}
	var got []string
	for _, source := range sourcesOf(op.Code{Run: run})[:3] {
		got = append(got, source.Name+":"+source.Language)
	}
	if want := []string{"code:typescript", "a.js:javascript", "b.ts:typescript"}; !slices.Equal(got, want) {
		t.Errorf("the sources are %q", got)
	}
	for name, own := range map[string]bool{"p.q": true, "p.q.function": true, "p.other": false, "os": false} {
		if importsOwnModule(run, sandbox.Fact{Kind: "import", Language: "python", Name: name}) != own {
			t.Errorf("import %s: want own to be %v", name, own)
		}
	}
}

package codepolicy

import (
	"cmp"
	"encoding/json"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// sourcesOf returns the texts to scan: the code itself, and then its modules in order of name.
func sourcesOf(code op.Code) []sandbox.Source {
	if e := code.Exec; e != nil {
		source := sandbox.Source{Name: "command", Language: "bash", Code: e.Command, Stdin: scannable(e.Input())}
		if e.Command == "" {
			argv, _ := json.Marshal(e.Argv)
			source.Name = "argv"
			source.Language = "argv"
			source.Code = string(argv)
		}
		return []sandbox.Source{source}
	}
	run := code.Run
	language := cmp.Or(run.Language, "javascript")
	sources := []sandbox.Source{{Name: "code", Language: language, Code: run.Code, Stdin: scannable([]byte(run.Stdin))}}
	if run.JavaScript() {
		language = "javascript" // A module is TypeScript only if its name says so.
	}
	for _, name := range slices.Sorted(maps.Keys(run.Modules)) {
		if path.Ext(name) != ".json" {
			sources = append(
				sources,
				sandbox.Source{Name: name, Language: languageOf(name, language), Code: run.Modules[name]},
			)
		}
	}
	return sources
}

func scannable(input []byte) string { return string(input[:min(len(input), sandbox.MaxCodeBytes)]) }

func languageOf(name, otherwise string) string {
	if slices.Contains([]string{".ts", ".mts", ".cts", ".tsx"}, path.Ext(name)) {
		return "typescript"
	}
	return otherwise
}

// scriptPath returns the absolute path of a script that the code names.
func scriptPath(code op.Code, name string) string {
	switch {
	case path.IsAbs(name):
		return path.Clean(name)
	case code.Exec != nil:
		return path.Join(sandbox.Absolute(code.Exec.Cwd), name)
	}
	return path.Join(sandbox.Absolute(code.Run.Cwd), name)
}

// importsOwnModule reports whether a fact says that Python imports one of the modules that came with its run.
func importsOwnModule(run *sandbox.Run, f sandbox.Fact) bool {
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

package main

import (
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sandbar-edge/sandbar/cmd/internal/cli"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// publicNames returns every name that a user's program may depend on, sorted.
func publicNames(t *testing.T, u *user) (names []string) {
	add := func(format string, args ...any) { names = append(names, fmt.Sprintf(format, args...)) }
	var commands func(*cobra.Command)
	commands = func(cmd *cobra.Command) {
		add("command %s", cmd.CommandPath())
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			add("command %s --%s", cmd.CommandPath(), f.Name)
			if f.Shorthand != "" {
				add("command %s -%s", cmd.CommandPath(), f.Shorthand)
			}
		})
		for _, sub := range cmd.Commands() {
			commands(sub)
		}
	}
	commands(cli.Root(nodeCommands()))
	names = append(names, routeNames(u.output("curl --silent --fail $SANDBAR_URL/v1/openapi.json"))...)
	for _, found := range regexp.MustCompile(`Code = "(\w+)"`).FindAllSubmatch(u.output("cat "+
		atTop("internal/sandbox/errors.go")), -1) {
		add("error %s %d", found[1], sandbox.Code(found[1]).HTTPStatus())
	}
	metrics := u.output("curl --silent $SANDBAR_URL/metrics")
	for _, found := range regexp.MustCompile(`# TYPE (sandbar_\w+ \w+)`).FindAllSubmatch(metrics, -1) {
		add("metric %s", found[1])
	}
	names = append(names, goNames(t, "sdk/go")...)
	for language, script := range map[string]string{
		"typescript": `cd sdk/typescript/dist; grep -rEo --include '*.d.ts' -h '^(export (declare )?\w+ |    ` +
			`)(readonly |static |get )*\w+' | grep -v '^    private' | awk '{ print $NF }'`,
		"python": `cd sdk/python/src; grep -rEoh --include '*.py' '^(    )?(async )?(def|class) [A-Za-z]\w*' | ` +
			`awk '{ print $NF }'`,
	} {
		for name := range strings.FieldsSeq(string(u.output("cd " + atTop("") + "; " + script))) {
			add("%s %s", language, name)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

func routeNames(document []byte) (names []string) {
	var api struct {
		Paths map[string]map[string]struct {
			Parameters []struct{ In, Name string }
		}
		Components struct {
			Schemas map[string]struct {
				Required   []string
				Properties map[string]struct{ Enum []string }
			}
		}
	}
	json.Unmarshal(document, &api)
	for path, methods := range api.Paths {
		for method, operation := range methods {
			names = append(names, "route "+method+" "+path)
			for _, p := range operation.Parameters {
				names = append(names, "route "+method+" "+path+" "+p.In+" "+p.Name)
			}
		}
	}
	for name, schema := range api.Components.Schemas {
		for field, property := range schema.Properties {
			names = append(
				names,
				fmt.Sprintf("field %s.%s required=%v", name, field, slices.Contains(schema.Required, field)),
			)
			for _, value := range property.Enum {
				names = append(names, "field "+name+"."+field+" = "+value)
			}
		}
	}
	return names
}

func goNames(t *testing.T, dir string) (names []string) {
	files, _ := filepath.Glob(atTop(dir + "/*.go"))
	for _, path := range slices.DeleteFunc(files, func(path string) bool {
		return strings.HasSuffix(path, "_test.go")
	}) {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		ast.FileExports(file)
		within := ""
		ast.Inspect(file, func(n ast.Node) bool {
			switch n := n.(type) {
			case *ast.FuncDecl:
				within = ""
				if n.Recv != nil {
					within = strings.TrimPrefix(types.ExprString(n.Recv.List[0].Type), "*") + "."
				}
				if within == "" || token.IsExported(within) {
					names = append(names, "go "+dir+" "+within+n.Name.Name)
				}
				return false
			case *ast.TypeSpec:
				within = n.Name.Name + "."
				names = append(names, "go "+dir+" "+n.Name.Name)
			case *ast.ValueSpec:
				for _, name := range n.Names {
					names = append(names, "go "+dir+" "+name.Name)
				}
				return false
			case *ast.Field:
				for _, name := range n.Names {
					names = append(names, "go "+dir+" "+within+name.Name)
				}
				return false
			}
			return true
		})
	}
	return names
}

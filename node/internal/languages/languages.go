// Package languages says how a microVM runs code in each language.
package languages

import (
	"bytes"
	"cmp"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sandbar-edge/sandbar/internal/pycell"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates"
)

var (
	//go:embed languages.yaml
	programs []byte
	//go:embed kernel.py
	kernel string
	//go:embed preload.py
	preload string
)

func python() sandbox.Interpreter {
	return sandbox.Interpreter{Name: "python", Argv: []string{"python3", "-c", pycell.Into(kernel)}, Interrupts: true}
}

// Preloaded has the interpreter that a template's new sandboxes find running.
func Preloaded() map[string]sandbox.Interpreter {
	in := python()
	in.Setup, _ = json.Marshal(preload)
	return map[string]sandbox.Interpreter{"code-interpreter": in}
}

// A Table is a node's languages.
type Table []sandbox.Language

// Load returns the built-in languages, and the languages in an operator's file if file is not empty.
func Load(file string) (Table, error) {
	t, err := Table{
		{Name: "javascript", Aliases: []string{"js"}, Cells: true, File: "main.js", Interpreter: isolates.Node},
		{Name: "typescript", Aliases: []string{"ts"}, Cells: true, File: "main.ts", Interpreter: isolates.Node},
		{
			Name:        "python",
			Aliases:     []string{"py", "python3"},
			Cells:       true,
			File:        "main.py",
			Needs:       "python3",
			Interpreter: python,
		},
	}.with(programs)
	if err != nil || file == "" {
		return t, err
	}
	text, err := os.ReadFile(file)
	if err == nil {
		t, err = t.with(text)
	}
	if err != nil {
		return nil, fmt.Errorf("--languages %s: %w", file, err)
	}
	return t, nil
}

var (
	validName = regexp.MustCompile(`^[a-z0-9][a-z0-9+#._-]{0,39}$`)
	validFile = regexp.MustCompile(`^\w[\w.-]{0,99}$`)
)

// goTypeNames rewrites the YAML library's errors for an operator, who does not know this program's types.
var goTypeNames = strings.NewReplacer(
	"type sandbox.Language",
	"a language",
	"[]sandbox.Language",
	"a list of languages",
)

// parse reads the languages in every document of a YAML file.
func parse(text []byte) (all []sandbox.Language, _ error) {
	in := yaml.NewDecoder(bytes.NewReader(text))
	in.KnownFields(true)
	for {
		var document []sandbox.Language
		err := in.Decode(&document)
		if errors.Is(err, io.EOF) {
			return all, nil
		}
		if err != nil {
			return nil, errors.New(goTypeNames.Replace(err.Error()))
		}
		all = append(all, document...)
	}
}

// with adds the languages in a YAML file. An entry replaces an earlier file's language of the same name, unless that
// language runs cells.
func (t Table) with(text []byte) (Table, error) {
	entries, err := parse(text)
	if err != nil {
		return nil, err
	}
	inThisFile := map[string]bool{}
	for _, l := range entries {
		l.Name = strings.ToLower(l.Name)
		l.Aliases = strings.Fields(strings.ToLower(strings.Join(l.Aliases, " ")))
		t = slices.DeleteFunc(t, func(old sandbox.Language) bool {
			return old.Name == l.Name && !old.Cells && !inThisFile[l.Name]
		})
		if err := t.checkNew(l); err != nil {
			return nil, err
		}
		t = append(t, l)
		inThisFile[l.Name] = true
	}
	return t, nil
}

// checkNew fails unless a language is complete, and its names are valid and not yet in the table.
func (t Table) checkNew(l sandbox.Language) error {
	for _, name := range append([]string{l.Name}, l.Aliases...) {
		if !validName.MatchString(name) {
			return fmt.Errorf("%q cannot name a language; use up to 40 letters, digits and +#._-", name)
		}
		if other, err := t.Find(name); err == nil {
			return fmt.Errorf("%q is already a name of %s", name, other.Name)
		}
	}
	if !validFile.MatchString(l.File) || l.Run == "" || l.Needs == "" {
		return fmt.Errorf("%s needs a file such as main.c, a line to run, and the command that it needs", l.Name)
	}
	return nil
}

// Find takes a name or an alias, in any letter case.
func (t Table) Find(name string) (sandbox.Language, error) {
	wanted := strings.ToLower(cmp.Or(name, "javascript"))
	var names []string
	for _, l := range t {
		if l.Name == wanted || slices.Contains(l.Aliases, wanted) {
			return l, nil
		}
		names = append(names, l.Name)
	}
	available := strings.Join(names, ", ")
	return sandbox.Language{}, sandbox.Invalid.Errorf("language %.40q is not available; use one of %s", name, available)
}

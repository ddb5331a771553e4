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

// Load returns Sandbar's own, and those of an operator's file if one is named.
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

// with adds entries. One that has the name of a language of programs replaces that.
func (t Table) with(text []byte) (Table, error) {
	var entries []sandbox.Language
	in := yaml.NewDecoder(bytes.NewReader(text))
	for in.KnownFields(true); ; {
		var more []sandbox.Language
		if err := in.Decode(&more); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, errors.New(
				strings.NewReplacer(
					"type sandbox.Language",
					"a language",
					"[]sandbox.Language",
					"a list of languages",
				).Replace(
					err.Error(),
				),
			)
		}
		entries = append(entries, more...)
	}
	given := map[string]bool{}
	for _, l := range entries {
		l.Name = strings.ToLower(l.Name)
		l.Aliases = strings.Fields(strings.ToLower(strings.Join(l.Aliases, " ")))
		t = slices.DeleteFunc(t, func(old sandbox.Language) bool {
			return old.Name == l.Name && !old.Cells && !given[l.Name]
		})
		for _, name := range append([]string{l.Name}, l.Aliases...) {
			if !validName.MatchString(name) {
				return nil, fmt.Errorf("%q cannot name a language; use up to 40 letters, digits and +#._-", name)
			}
			if other, err := t.Find(name); err == nil {
				return nil, fmt.Errorf("%q is already a name of %s", name, other.Name)
			}
		}
		if !validFile.MatchString(l.File) || l.Run == "" || l.Needs == "" {
			return nil, fmt.Errorf(
				"%s needs a file such as main.c, a line to run, and the command that it needs",
				l.Name,
			)
		}
		t = append(t, l)
		given[l.Name] = true
	}
	return t, nil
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
	return sandbox.Language{}, sandbox.Invalid.Errorf(
		"language %.40q is not available; use one of %s",
		name,
		strings.Join(names, ", "),
	)
}

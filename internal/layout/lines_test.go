package layout

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

// A line has at most maxColumns, with a tab counted as tabColumns. "make format" uses the same numbers.
const maxColumns, tabColumns = 120, 4

// lineFaults describes each line of a Go file that is too wide, or that has more than one action.
// A struct tag and a raw string of several lines cannot be broken, so they may be wider.
func lineFaults(source string) (faults []string, _ error) {
	positions := token.NewFileSet()
	file, err := parser.ParseFile(positions, "", source, parser.ParseComments|parser.SkipObjectResolution)
	if err != nil || ast.IsGenerated(file) {
		return nil, err
	}
	line := func(at token.Pos) int { return positions.Position(at).Line }
	unbreakable := map[int]bool{}
	ast.Inspect(file, func(node ast.Node) bool {
		crowded := false
		switch node := node.(type) {
		case *ast.Field:
			if node.Tag != nil {
				unbreakable[line(node.Tag.Pos())] = true
			}
		case *ast.BasicLit:
			first, last := line(node.Pos()), line(node.End())
			for number := first; first < last && number <= last; number++ {
				unbreakable[number] = true
			}
		case *ast.IfStmt:
			crowded = isAction(node.Init, node.Cond)
		case *ast.SwitchStmt:
			crowded = isAction(node.Init, nil)
		case *ast.BlockStmt:
			crowded = len(node.List) > 1 && line(node.Lbrace) == line(node.Rbrace)
		}
		if crowded {
			faults = append(faults, fmt.Sprintf("%d: put each action on a line of its own", line(node.Pos())))
		}
		return true
	})
	for i, text := range strings.Split(source, "\n") {
		columns := utf8.RuneCountInString(text) + (tabColumns-1)*strings.Count(text, "\t")
		isDirective := strings.HasPrefix(text, "//go:")
		if columns > maxColumns && !unbreakable[i+1] && !isDirective {
			faults = append(faults, fmt.Sprintf(`%d: the line has %d columns; run "make format"`, i+1, columns))
		}
	}
	return faults, nil
}

// isAction reports whether the statement before a condition does something of its own. It does not if it
// declares variables, or if it has Go's usual form "err = f(); err != nil".
func isAction(statement ast.Stmt, condition ast.Expr) bool {
	assignment, isAssignment := statement.(*ast.AssignStmt)
	if !isAssignment {
		return statement != nil
	}
	if assignment.Tok == token.DEFINE {
		return false
	}
	comparison, isComparison := condition.(*ast.BinaryExpr)
	if !isComparison || len(assignment.Rhs) > 1 {
		return true
	}
	assigned := nameOf(assignment.Lhs[len(assignment.Lhs)-1])
	return assigned == "" || nameOf(comparison.X) != assigned || nameOf(comparison.Y) != "nil"
}

func nameOf(expression ast.Expr) string {
	if identifier, is := expression.(*ast.Ident); is {
		return identifier.Name
	}
	return ""
}

func TestEachLineIsNarrowAndHasOneAction(t *testing.T) {
	for _, name := range lines(t, "git", "ls-files", "*.go") {
		source, err := os.ReadFile(filepath.Join("../..", name))
		if err != nil {
			t.Fatal(err)
		}
		faults, err := lineFaults(string(source))
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		for _, fault := range faults {
			t.Errorf("%s:%s", name, fault)
		}
	}
}

func TestTheRulesForLinesCatchFaults(t *testing.T) {
	wide := strings.Repeat("x", maxColumns)
	for body, want := range map[string][]string{
		"if mu.Unlock(); done {\n}":          {"3: put each action on a line of its own"},
		"if n = n + 1; n > 2 {\n}":           {"3: put each action on a line of its own"},
		"switch n++; {\n}":                   {"3: put each action on a line of its own"},
		"go func() { a(); b() }()":           {"3: put each action on a line of its own"},
		wide + "()":                          {`3: the line has 122 columns; run "make format"`},
		"if err = f(); err != nil {\n}":      nil,
		"if n := f(); n > 2 {\n}":            nil,
		"f(`\n" + wide + wide + "`)":         nil,
		"var _ struct{ A B `" + wide + "` }": nil,
	} {
		got, err := lineFaults("package p\nfunc f() {\n" + body + "\n}")
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%q: got %q (%v), want %q", body, got, err, want)
		}
	}
}

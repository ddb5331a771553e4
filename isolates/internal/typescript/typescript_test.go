package typescript

import (
	"strings"
	"testing"
)

func TestTypesAreRemovedAndTheCodeKeepsItsMeaning(t *testing.T) {
	for _, c := range []struct{ name, path, source, want string }{
		{"a type", "a.ts", "let n: number = 1", "let n = 1;"},
		{"a file's unused import", "a.ts", `import { x } from "m"; f()`, "f();"},
		{"a cell's unused import", "", `import { x } from "m"`, `import { x } from "m";`},
		{"a return beside an await", "", "await f(); return x as T", "await f(); return x;"},
		{"a bare return", "", "await f()\r\nif (x) return\r\ng()", "await f(); if (x) return ; g();"},
	} {
		result := Strip(c.path, c.source)
		got := strings.Join(strings.Fields(result.Code), " ")
		if result.Failure != nil || got != c.want || result.SourceMap == "" {
			t.Errorf("%s: got %q and %+v, want %q", c.name, got, result.Failure, c.want)
		}
	}
}

func TestASyntaxErrorHasItsLineAndColumnCountedFromOne(t *testing.T) {
	failure := Strip("", "let a = 1\nlet b = )").Failure
	if failure == nil || failure.Line != 2 || failure.Column != 9 {
		t.Errorf("got %+v", failure)
	}
}

func TestOnlyACellMayReturnAtItsTopLevelBesideAnImport(t *testing.T) {
	const source = `import "m"; return 1`
	if cell, file := Strip("", source), Strip("a.ts", source); cell.Failure != nil || file.Failure == nil {
		t.Errorf("the cell gives %+v, and the file %+v", cell.Failure, file.Failure)
	}
}

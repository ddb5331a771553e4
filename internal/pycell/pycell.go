// Package pycell holds the Python code that evaluates a cell. Both tiers embed it, so that a cell behaves the same in
// an isolate and in a VM.
package pycell

import (
	_ "embed"
	"regexp"
)

//go:embed pycell.py
var shared string

// Into returns a kernel as one script, with pycell.py in place of the line that imports from it.
func Into(kernel string) string {
	return regexp.MustCompile(`(?m)^from pycell import .*$`).ReplaceAllLiteralString(kernel, shared)
}

// Package pycell holds what a cell of Python means in both tiers.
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

// Package runtime holds the JavaScript that an isolate runs besides the tenant's.
//
// Each library is the body of a CommonJS function, and loads another with
// require and its name: "fs" for js/fs.js, and "npm/buffer" for
// generated/buffer.js, which the bundle command makes from npm packages.
package runtime

//go:generate go run ./bundle

import (
	"embed"
	"slices"
	"strings"
)

//go:embed js/*.js js/node/*.js js/python/*.js generated/*.js
var files embed.FS

// Library returns the source of a library, which is ASCII.
func Library(name string) ([]byte, error) {
	// The prelude comes first, so a library's own directive must be repeated before it.
	path := "js/" + name + ".js"
	directive := `"use strict";`
	if bundle, ok := strings.CutPrefix(name, "npm/"); ok {
		path = "generated/" + bundle + ".js"
		directive = ""
	}
	source, err := files.ReadFile(path)
	if err != nil || slices.Contains(standalone, name) {
		return source, err
	}
	prelude, err := files.ReadFile("js/prelude.js")
	return slices.Concat([]byte(directive), prelude, source), err
}

// standalone libraries are not loaded by boot.js.
var standalone = []string{"boot", "rewrite", "npm/acorn", "npm/sucrase", "node/boot"}

// ForNode returns the script that makes Node run cells, and the libraries that it loads.
func ForNode() (script string, libraries map[string]string) {
	source := func(name string) string {
		text, _ := Library(name) // each is embedded
		return string(text)
	}
	libraries = map[string]string{}
	for _, name := range strings.Fields("node/run node/modules rewrite cell result errors npm/acorn npm/sucrase") {
		libraries[name] = source(name)
	}
	return source("node/boot"), libraries
}

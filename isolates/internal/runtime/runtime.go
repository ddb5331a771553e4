// Package runtime holds the JavaScript that an isolate runs besides the tenant's.
//
// Each library is the body of a CommonJS function, and loads another with
// require and its name: "fs" for js/fs.js, and "npm/buffer" for
// generated/buffer.js, which the bundle command makes from npm packages.
package runtime

//go:generate go run ./bundle

import (
	"embed"
	"strings"
)

//go:embed js/*.js generated/*.js
var files embed.FS

// Library returns the source of a library, which is ASCII.
func Library(name string) ([]byte, error) {
	if bundle, ok := strings.CutPrefix(name, "npm/"); ok {
		return files.ReadFile("generated/" + bundle + ".js")
	}
	return files.ReadFile("js/" + name + ".js")
}

package layout

import (
	"path"
	"slices"
	"strings"
	"testing"
)

// The stages of "make test" divide the tests of "go list ./..." by one pattern, so each test of those packages is in
// one. Its prerequisite "test-sdks" runs the tests of the Go SDK, which is a module of its own.
func TestNoTestIsHiddenByABuildTagOrByItsDirectory(t *testing.T) {
	const files = `{{range .TestGoFiles}}{{$.ImportPath}}/{{.}} {{end}}{{range .XTestGoFiles}}{{$.ImportPath}}/{{.}} ` +
		`{{end}}`
	listed := lines(t, "go", "list", "-race", "-f", files, "./...", module+"sdk/go/...")
	built := strings.Fields(strings.Join(listed, " "))
	for _, file := range lines(t, "git", "ls-files", "*_test.go") {
		if !slices.Contains(built, path.Join(module, file)) {
			t.Errorf("no stage runs %s", file)
		}
	}
}

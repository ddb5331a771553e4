package layout

import (
	"path"
	"slices"
	"strings"
	"testing"
)

// The stages of "make test" divide the tests of "go list ./..." by one pattern, so each test of those packages is in
// one.
func TestNoTestIsHiddenByABuildTagOrByItsDirectory(t *testing.T) {
	const files = `{{range .TestGoFiles}}{{$.ImportPath}}/{{.}} {{end}}{{range .XTestGoFiles}}{{$.ImportPath}}/{{.}} ` +
		`{{end}}`
	built := strings.Fields(strings.Join(lines(t, "go", "list", "-race", "-f", files, "./..."), " "))
	for _, file := range lines(t, "git", "ls-files", "*_test.go") {
		if !slices.Contains(built, path.Join(module, file)) {
			t.Errorf("no stage runs %s", file)
		}
	}
}

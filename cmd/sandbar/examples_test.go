package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/rig/manual"
)

// findBlock returns the text of the manual's example with the given name, or of the output that is shown for it.
func findBlock(t *testing.T, name string, output bool) string {
	t.Helper()
	pages, err := manual.Read(atTop(""))
	if err != nil {
		t.Fatal(err)
	}
	for _, page := range pages {
		for _, block := range page.Blocks {
			if block.Name == name && block.IsOutput() == output {
				return block.Text
			}
		}
	}
	t.Fatalf("the manual has no block named %q (output: %v)", name, output)
	return ""
}

// example returns the text of the manual's example with the given name.
func example(t *testing.T, name string) string {
	t.Helper()
	return findBlock(t, name, false)
}

// outputOf returns a regular expression that matches all of the output that the manual shows for an example.
func outputOf(t *testing.T, name string) string {
	t.Helper()
	return outputPattern(findBlock(t, name, true))
}

// columnGap matches the padding between two columns of a table, whose width depends on the table's values.
var columnGap = regexp.MustCompile(`(\S)  +`)

// outputPattern turns shown output into a regular expression. In the output, "…" stands for any text.
func outputPattern(shown string) string {
	pattern := regexp.QuoteMeta(strings.TrimSuffix(shown, "\n"))
	pattern = strings.ReplaceAll(pattern, "…", ".*")
	pattern = columnGap.ReplaceAllString(pattern, "$1  +")
	return `(?s)^` + pattern + `\n*$`
}

// follow runs one of the manual's shell examples, which must succeed and print the output that the manual shows.
func (u *user) follow(name string) {
	u.t.Helper()
	u.sh(example(u.t, name), 0, outputOf(u.t, name))
}

// save writes one of the manual's examples to a file in the user's home.
func (u *user) save(name, file string) {
	u.t.Helper()
	if err := os.WriteFile(filepath.Join(u.home, file), []byte(example(u.t, name)), 0o644); err != nil {
		u.t.Fatal(err)
	}
}

// withAPI points the user's commands at a server, and gives the user's shells the manual's function "api".
func (u *user) withAPI(s *server) *user {
	u.save("api-function", "api.sh")
	u.env = append(u.env, "SANDBAR_URL="+s.URL, "SANDBAR_TOKEN="+s.Token, "BASH_ENV="+u.home+"/api.sh")
	return u
}

// withBin makes "bin/sandbar" work in the user's home, as it does in a checkout.
func (u *user) withBin() *user {
	if err := os.Symlink(bin, u.home+"/bin"); err != nil {
		u.t.Fatal(err)
	}
	return u
}

// dryMake returns a shell function that makes "make" print the repository's recipes instead of running them.
func dryMake() string {
	return `make() { command make --dry-run --directory '` + atTop("") + `' "$@"; }` + "\n"
}

func TestShownOutputMatchesOnlyTheSameOutput(t *testing.T) {
	pattern := regexp.MustCompile(outputPattern("ID   SIZE\n{\"id\":\"…\"}\n  1.5\n"))
	for output, want := range map[string]bool{
		"ID   SIZE\n{\"id\":\"x\"}\n  1.5\n":        true,
		"ID      SIZE\n{\"id\":\"x\"}\n  1.5":       true,
		"ID   SIZE\n{\"id\":\"x\"}\n  125\n":        false,
		"ID   SIZE\n{\"id\":\"x\"}\n    1.5\n":      false,
		"ID   SIZE\n{\"id\":\"x\"}\n  1.5\nmore\n":  false,
		"error\nID   SIZE\n{\"id\":\"x\"}\n  1.5\n": false,
	} {
		if got := pattern.MatchString(output); got != want {
			t.Errorf("%s matches %q: %v, want %v", pattern, output, got, want)
		}
	}
}

func TestTheManualsMakeCommandsHaveRecipes(t *testing.T) {
	u := newUser(t)
	u.sh(dryMake()+example(t, "readme-make"), 0, `bin/sandbar dev --setup.*gotestsum`)
	u.sh(dryMake()+example(t, "tutorial-start"), 0, `bin/sandbar dev --setup`)
}

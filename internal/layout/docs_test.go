package layout

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/sandbar-edge/sandbar/internal/rig/manual"
)

var (
	citedTest  = regexp.MustCompile("`(Test[A-Z]\\w+)`")
	link       = regexp.MustCompile(`\]\(([^)]+)\)`)
	heading    = regexp.MustCompile(`(?m)^#+ (.+)$`)
	notInSlug  = regexp.MustCompile(`[^\pL\pN _-]`)
	pageInCode = regexp.MustCompile(`docs/[\w/-]+\.md`)
)

func readManual(t *testing.T) []manual.Page {
	pages, err := manual.Read("../..")
	if err != nil {
		t.Fatal(err)
	}
	return pages
}

func isForContributors(page manual.Page) bool {
	return page.Path == "CONTRIBUTING.md" || strings.HasPrefix(page.Path, "docs/contributing/")
}

// anchors returns the anchors that GitHub gives to a page's headings.
func anchors(page manual.Page) (slugs []string) {
	seen := map[string]int{}
	for _, found := range heading.FindAllStringSubmatch(page.Prose, -1) {
		slug := strings.ReplaceAll(notInSlug.ReplaceAllString(strings.ToLower(found[1]), ""), " ", "-")
		repeats := seen[slug]
		seen[slug]++
		if repeats > 0 {
			slug = fmt.Sprint(slug, "-", repeats)
		}
		slugs = append(slugs, slug)
	}
	return slugs
}

// brokenLinks describes each relative link that leads to no file of the repository, or to no heading of a page.
func brokenLinks(repository fs.FS, pages []manual.Page) (faults []string) {
	anchorsOf := map[string][]string{}
	for _, page := range pages {
		anchorsOf[page.Path] = anchors(page)
	}
	for _, page := range pages {
		for _, found := range link.FindAllStringSubmatch(page.Prose, -1) {
			if strings.Contains(found[1], "://") {
				continue
			}
			file, anchor, hasAnchor := strings.Cut(found[1], "#")
			target := page.Path
			if file != "" {
				target = path.Join(path.Dir(page.Path), file)
			}
			if _, err := fs.Stat(repository, target); err != nil {
				faults = append(faults, fmt.Sprintf("%s: %s: no such file", page.Path, found[1]))
			} else if hasAnchor && !slices.Contains(anchorsOf[target], anchor) {
				faults = append(faults, fmt.Sprintf("%s: %s: no such heading", page.Path, found[1]))
			}
		}
	}
	return faults
}

// untestedExamples describes each code block of a user's page that the source code of the tests does not use.
func untestedExamples(pages []manual.Page, tests string) (faults []string) {
	type key struct {
		name     string
		isOutput bool
	}
	seen := map[key]bool{}
	for _, page := range pages {
		for _, block := range page.Blocks {
			if isForContributors(page) || block.IsOutput() && block.Name == "diagram" {
				continue
			}
			quoted := `"` + block.Name + `"`
			compared := strings.Contains(tests, "follow("+quoted) || strings.Contains(tests, "outputOf(t, "+quoted)
			fault := ""
			switch {
			case block.Name == "":
				fault = "a code block has no name"
			case seen[key{block.Name, block.IsOutput()}]:
				fault = "another block is named " + quoted
			case block.IsOutput() && !compared:
				fault = "no test compares the output " + quoted
			case !strings.Contains(tests, quoted):
				fault = "no test uses the example " + quoted
			}
			seen[key{block.Name, block.IsOutput()}] = true
			if fault != "" {
				faults = append(faults, page.Path+": "+fault)
			}
		}
	}
	return faults
}

func TestEveryLinkInTheManualResolves(t *testing.T) {
	for _, fault := range brokenLinks(os.DirFS("../.."), readManual(t)) {
		t.Error(fault)
	}
}

func TestEveryExampleInTheManualIsUsedByATest(t *testing.T) {
	tests := lines(t, "git", "grep", "-h", "", "--",
		"cmd/sandbar/*_test.go", "node/e2e/*_test.go", "*/testdata/browser.js")
	for _, fault := range untestedExamples(readManual(t), strings.Join(tests, "\n")) {
		t.Error(fault)
	}
}

func TestTheReadmeLinksToEveryPage(t *testing.T) {
	pages := readManual(t)
	readme := pages[0]
	for _, page := range pages[1:] {
		if !strings.Contains(readme.Prose, "]("+page.Path+")") {
			t.Errorf("%s has no link to %s", readme.Path, page.Path)
		}
	}
}

func TestEveryPageThatTheCodeNamesExists(t *testing.T) {
	for _, line := range lines(t, "git", "grep", "-IE", `docs/.*\.md`, "--", ":!*.md", ":!internal/layout") {
		file, text, _ := strings.Cut(line, ":")
		for _, page := range pageInCode.FindAllString(text, -1) {
			if _, err := os.Stat("../../" + page); err != nil {
				t.Errorf("%s names %s, which does not exist", file, page)
			}
		}
	}
}

func TestEveryTestThatTheManualCitesExists(t *testing.T) {
	defined := strings.Join(lines(t, "git", "grep", "-h", "^func Test", "--", "*_test.go"), "\n")
	cited := 0
	for _, page := range readManual(t) {
		for _, found := range citedTest.FindAllStringSubmatch(page.Prose, -1) {
			cited++
			if !strings.Contains(defined, "func "+found[1]+"(") {
				t.Errorf("%s cites %s, which does not exist", page.Path, found[1])
			}
			if !isForContributors(page) {
				t.Errorf("%s cites %s; name tests only in docs/contributing", page.Path, found[1])
			}
		}
	}
	if cited == 0 {
		t.Error("the manual cites no test")
	}
}

func TestTheRulesForLinksCatchFaults(t *testing.T) {
	pages := []manual.Page{
		manual.Parse("docs/a.md", "# A's `page`\n## Twice\n## Twice\n```sh x\n# Comment\n[code](gone.md)\n```\n"),
		manual.Parse("b.md", "[1](docs/a.md#as-page) [2](docs/a.md#twice-1) [3](https://example.com/) "+
			"[4](a.md) [5](docs/a.md#comment) [6](#twice)"),
	}
	got := brokenLinks(fstest.MapFS{"docs/a.md": {}, "b.md": {}}, pages)
	want := []string{
		"b.md: a.md: no such file",
		"b.md: docs/a.md#comment: no such heading",
		"b.md: #twice: no such heading",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTheRulesForExamplesCatchFaults(t *testing.T) {
	text := ""
	for _, label := range []string{"sh a", "text a", "text diagram", "sh", "js a", "sh b", "text b", "sh c"} {
		text += "```" + label + "\ncode\n```\n"
	}
	got := untestedExamples([]manual.Page{manual.Parse("page.md", text)}, `u.follow("a"); example(t, "b")`)
	want := []string{
		"page.md: a code block has no name",
		`page.md: another block is named "a"`,
		`page.md: no test compares the output "b"`,
		`page.md: no test uses the example "c"`,
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

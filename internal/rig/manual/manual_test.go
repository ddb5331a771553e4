package manual

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"testing"
	"testing/fstest"
)

func TestParseSeparatesCodeBlocksFromProse(t *testing.T) {
	page := Parse("a.md", "# Title\n```sh greet\necho hi\n\necho bye\n```\n"+
		"It prints:\n  ```text greet\n  hi\n  ```\n```\nplain\n```\nThe end.")
	if want := "# Title\nIt prints:\nThe end."; page.Path != "a.md" || page.Prose != want {
		t.Errorf("%s has the prose %q, want %q", page.Path, page.Prose, want)
	}
	want := []Block{{"sh", "greet", "echo hi\n\necho bye\n"}, {"text", "greet", "  hi\n"}, {"", "", "plain\n"}}
	if !slices.Equal(page.Blocks, want) {
		t.Fatalf("the blocks are %q, want %q", page.Blocks, want)
	}
	if page.Blocks[0].IsOutput() || !page.Blocks[1].IsOutput() {
		t.Error("only a block whose language is text should count as output")
	}
}

// repository returns a directory in which each named file holds its own name.
func repository(t *testing.T, names ...string) string {
	files := fstest.MapFS{}
	for _, name := range names {
		files[name] = &fstest.MapFile{Data: []byte(name)}
	}
	root := t.TempDir()
	if err := os.CopyFS(root, files); err != nil {
		t.Fatal(err)
	}
	return root
}

func TestReadFindsTheTopPagesAndEveryPageUnderDocs(t *testing.T) {
	want := []string{"README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/guides/api.md", "docs/reference/api.md"}
	pages, err := Read(repository(t, append(want, "docs/diagram.svg", "sdk/README.md")...))
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, page := range pages {
		got = append(got, page.Path)
		if page.Prose != page.Path {
			t.Errorf("%s has the text %q", page.Path, page.Prose)
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestReadFailsIfPartOfTheManualIsMissing(t *testing.T) {
	for missing, names := range map[string][]string{
		"docs":      {"README.md", "CHANGELOG.md", "CONTRIBUTING.md"},
		"README.md": {"CHANGELOG.md", "CONTRIBUTING.md", "docs/guides/api.md"},
	} {
		if _, err := Read(repository(t, names...)); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("without %s: got %v", missing, err)
		}
	}
}

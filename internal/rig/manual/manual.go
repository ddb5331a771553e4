// Package manual reads Sandbar's manual for the tests that run its examples and check its links.
package manual

import (
	"io/fs"
	"os"
	"path"
	"strings"
)

// A Page is one Markdown file of the manual.
type Page struct {
	// Path is relative to the top of the repository.
	Path string
	// Prose is the page's text without its code blocks.
	Prose  string
	Blocks []Block
}

// A Block is a fenced code block. Its opening line gives a language and then a name, as in "```sh readme-run".
type Block struct {
	Language string
	Name     string
	Text     string
}

// IsOutput reports whether the block shows what the example with the same name prints.
func (b Block) IsOutput() bool { return b.Language == "text" }

// Read returns the pages at the top of the repository whose directory is root, and all the pages under docs.
func Read(root string) ([]Page, error) {
	repository := os.DirFS(root)
	names := []string{"README.md", "CHANGELOG.md", "CONTRIBUTING.md"}
	err := fs.WalkDir(repository, "docs", func(name string, _ fs.DirEntry, err error) error {
		if path.Ext(name) == ".md" {
			names = append(names, name)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	var pages []Page
	for _, name := range names {
		text, err := fs.ReadFile(repository, name)
		if err != nil {
			return nil, err
		}
		pages = append(pages, Parse(name, string(text)))
	}
	return pages, nil
}

// Parse separates a page's code blocks from its prose.
func Parse(name, text string) Page {
	page := Page{Path: name}
	var prose strings.Builder
	var open *Block
	for line := range strings.Lines(text) {
		label, isFence := strings.CutPrefix(strings.TrimSpace(line), "```")
		switch {
		case isFence && open == nil:
			open = &Block{}
			open.Language, open.Name, _ = strings.Cut(label, " ")
		case isFence:
			page.Blocks = append(page.Blocks, *open)
			open = nil
		case open != nil:
			open.Text += line
		default:
			prose.WriteString(line)
		}
	}
	page.Prose = prose.String()
	return page
}

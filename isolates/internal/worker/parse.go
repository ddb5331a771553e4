package worker

import (
	"bytes"
	"io"
	"mime"
	"mime/multipart"
	"regexp"
	"strings"
	"sync"

	"mvdan.cc/sh/v3/syntax"
)

type formPart struct {
	Name string `json:"name"`
	File string `json:"file"`
	Type string `json:"type"`
	Data []byte `json:"data"`
}

// parseForm parses a multipart form. It returns nil for a body that is not such a form.
func parseForm(contentType string, body []byte) []formPart {
	kind, params, _ := mime.ParseMediaType(contentType)
	if kind != "multipart/form-data" || len(body) > 64<<20 {
		return nil
	}
	for parts, form := []formPart{},
		multipart.NewReader(bytes.NewReader(body), params["boundary"]); len(parts) < 100_000; {
		part, err := form.NextRawPart()
		if err == io.EOF {
			return parts
		}
		if err != nil {
			break
		}
		data, err := io.ReadAll(part)
		parts = append(parts, formPart{part.FormName(), part.FileName(), part.Header.Get("Content-Type"), data})
		if err != nil {
			break
		}
	}
	return nil
}

// A shellLine is what scan.js needs to know of a shell command line. A word or an input that is computed at run time is
// null.
type shellLine struct {
	Commands []map[string]any `json:"commands"`
	Failure  string           `json:"failure,omitempty"`
}

// maxShell is the most that Linux passes to bash, and keeps the parser's stack within Go's limit.
const maxShell = 128 << 10

func parseShell(source []byte) shellLine {
	if len(source) > maxShell {
		return shellLine{Failure: "it is over 128 KiB"}
	}
	file, err := syntax.NewParser().Parse(bytes.NewReader(source), "")
	if err != nil {
		return shellLine{Failure: err.Error()}
	}
	line := shellLine{Commands: []map[string]any{}}
	functions := map[string]bool{}
	for _, statement := range file.Stmts {
		if declared, ok := statement.Cmd.(*syntax.FuncDecl); ok && declared.Name != nil && !statement.Background {
			functions[declared.Name.Value] = true
		}
		syntax.Walk(statement, func(node syntax.Node) bool {
			if command := commandIn(node, functions); command != nil {
				line.Commands = append(line.Commands, command)
			}
			return true
		})
	}
	return line
}

func commandIn(node syntax.Node, functions map[string]bool) map[string]any {
	statement, ok := node.(*syntax.Stmt)
	if !ok {
		return nil
	}
	call, ok := statement.Cmd.(*syntax.CallExpr)
	if !ok || len(call.Args) == 0 || functions[call.Args[0].Lit()] {
		return nil
	}
	var words []*string
	for _, word := range call.Args {
		words = append(words, plain(word.Parts, false))
	}
	command := map[string]any{"line": call.Pos().Line(), "words": words}
	for _, redirect := range statement.Redirs {
		if redirect.Hdoc != nil {
			command["input"] = plain(redirect.Hdoc.Parts, true)
		} else if redirect.Op == syntax.WordHdoc {
			command["input"] = plain(redirect.Word.Parts, false)
		}
	}
	return command
}

var escapes = sync.OnceValue(func() map[bool]*regexp.Regexp {
	return map[bool]*regexp.Regexp{false: regexp.MustCompile(`\\(.)`), true: regexp.MustCompile("\\\\([\"$`\\\\])")}
})

// plain returns a word without its quotes, or nil if the shell would expand it.
func plain(parts []syntax.WordPart, quoted bool) *string {
	var text strings.Builder
	for _, part := range parts {
		var literal *string
		switch part := part.(type) {
		case *syntax.Lit:
			if quoted || part.Value == "[" || !strings.ContainsAny(part.Value, "*?[{") {
				literal = new(escapes()[quoted].ReplaceAllString(part.Value, "$1"))
			}
		case *syntax.SglQuoted:
			if !part.Dollar {
				literal = &part.Value
			}
		case *syntax.DblQuoted:
			literal = plain(part.Parts, true)
		}
		if literal == nil {
			return nil
		}
		text.WriteString(*literal)
	}
	return new(text.String())
}

package mcp

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

const (
	// Of each part of an answer, a model gets the start and the end, where errors are.
	headBytes, tailBytes = 4000, 8000
	// Models refuse larger images, or more.
	maxImageBytes, maxImages = 3 << 20, 8
)

// An excerpt keeps the two ends of what is written to it.
type excerpt struct {
	head, tail []byte
	total      int
}

func (e *excerpt) add(data []byte) {
	room := min(headBytes-len(e.head), len(data))
	e.head = append(e.head, data[:room]...)
	e.tail = append(e.tail, data[room:]...)
	e.total += len(data)
	if len(e.tail) > tailBytes {
		e.tail = append(e.tail[:0], e.tail[len(e.tail)-tailBytes:]...)
	}
}

// noise matches colour codes, and every state of a progress bar except the last.
var noise = regexp.MustCompile(`\x1b\[[0-9;?]*[A-Za-z]|[^\r\n]*\r([^\r\n])`)

func (e *excerpt) String() string {
	head := string(e.head)
	tail := string(e.tail)
	text := head + tail
	if e.total > len(text) {
		// Cut at the ends of lines, unless that would lose more than half of the head or the tail.
		if end := strings.LastIndexByte(head, '\n'); end > headBytes/2 {
			head = head[:end+1]
		}
		if start := strings.IndexByte(tail, '\n'); start < tailBytes/2 {
			tail = tail[start+1:]
		}
		text = fmt.Sprintf(
			"%s\n[%d bytes left out here. To see them, send the output to a file and read that.]\n%s",
			strings.TrimSuffix(head, "\n"),
			e.total-len(head)-len(tail),
			tail,
		)
	}
	return strings.TrimRight(strings.ToValidUTF8(noise.ReplaceAllString(text, "$1"), "\ufffd"), "\n")
}

func cut(text string) string {
	var e excerpt
	e.add([]byte(text))
	return e.String()
}

// An answer collects what a tool tells the model.
type answer struct {
	stdout, stderr excerpt
	notes          []string
	images         []mcp.Content
	failed         bool
}

func (a *answer) print(output sandbox.Output) error {
	if output.Stderr {
		a.stderr.add(output.Data)
	} else {
		a.stdout.add(output.Data)
	}
	return nil
}

func (a *answer) say(format string, args ...any) {
	a.notes = append(a.notes, fmt.Sprintf(format, args...))
}

func (a *answer) fail(why string) {
	a.say("Error: %s", cut(why))
	a.failed = true
}

func (a *answer) show(mimeType string, data []byte) {
	if len(data) > maxImageBytes {
		a.say("[An image of %d bytes is too large to show. Make it smaller.]", len(data))
	} else {
		a.images = append(a.images, &mcp.ImageContent{MIMEType: mimeType, Data: data})
	}
}

func (a *answer) result() *mcp.CallToolResult {
	var parts []string
	if text := a.stdout.String(); text != "" {
		parts = append(parts, text)
	}
	if text := a.stderr.String(); text != "" {
		parts = append(parts, "stderr:\n"+text)
	}
	if len(a.images) > maxImages {
		a.say("[%d more images are left out.]", len(a.images)-maxImages)
		a.images = a.images[:maxImages]
	}
	text := cmp.Or(strings.Join(append(parts, a.notes...), "\n"), "Done, with no output.")
	return &mcp.CallToolResult{
		IsError: a.failed,
		Content: append([]mcp.Content{&mcp.TextContent{Text: text}}, a.images...),
	}
}

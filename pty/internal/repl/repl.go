// Package repl is the JavaScript REPL of a terminal session. It edits lines, and runs each complete statement among the
// sandbox's variables.
package repl

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"

	"golang.org/x/term"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/pty/internal/screen"
)

//go:embed unfinished.js
var unfinished string

// Greeting is the first output of a new session.
const Greeting = "JavaScript, among this sandbox's variables. Ctrl-C interrupts, and Ctrl-D ends.\r\n"

// A Run evaluates code among the sandbox's variables.
type Run func(ctx context.Context, typist any, code string, print func(sandbox.Output)) (sandbox.Result, error)

// A REPL reads statements from its keys, and writes their results.
type REPL struct {
	Keys
	editor *term.Terminal
	out    io.Writer
}

// New returns a REPL, which does nothing until Serve.
func New(out io.Writer, window sandbox.Window, history *History) *REPL {
	r := &REPL{out: out}
	r.changed = sync.NewCond(&r.mu)
	r.editor = term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{&r.Keys, out}, "")
	r.editor.History = history
	r.Resize(window)
	return r
}

// Resize says where lines wrap.
func (r *REPL) Resize(window sandbox.Window) { r.editor.SetSize(window.Cols, window.Rows) }

// Serve reads and runs statements. It returns nil when the user exits, and the cause if ctx ends.
func (r *REPL) Serve(ctx context.Context, run Run, evaluate screen.Evaluate) error {
	defer r.close()
	defer context.AfterFunc(ctx, r.close)()
	io.WriteString(r.out, "\r\x1b[K") // a prompt may be left from before a sleep
	r.editor.SetBracketedPasteMode(true)
	for {
		code, err := r.statement(ctx, evaluate)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err != nil || strings.TrimSpace(code) == ".exit" {
			io.WriteString(r.out, "\r\n\x1b[?2004l")
			return nil
		}
		if strings.TrimSpace(code) != "" {
			r.run(ctx, run, code)
		}
	}
}

// statement reads lines until they form a complete statement. It returns "" after Ctrl-C.
func (r *REPL) statement(ctx context.Context, evaluate screen.Evaluate) (string, error) {
	var code strings.Builder
	r.startStatement()
	for r.editor.SetPrompt("> "); ; r.editor.SetPrompt("… ") {
		line, err := r.editor.ReadLine()
		if err != nil && err != term.ErrPasteIndicator {
			return "", err
		}
		first := code.Len() == 0
		code.WriteString(line + "\n")
		switch interrupted, pasting, waiting := r.afterLine(); {
		case interrupted:
			return "", nil
		case pasting || waiting && !first: // so that a long statement is not parsed at each line
			continue
		}
		more := false
		evaluate(ctx, unfinished, code.String(), &more)
		if !more { // if the check failed, the run will report why
			return code.String(), nil
		}
	}
}

func (r *REPL) run(ctx context.Context, run Run, code string) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	typist := r.typist()
	defer r.onInterrupt(cancel)()
	ended := true
	print := func(colour string, text []byte) {
		if len(text) > 0 {
			ended = text[len(text)-1] == '\n'
			r.out.Write(
				slices.Concat(
					[]byte(colour),
					bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n")),
					[]byte("\x1b[m")[:min(len(colour), 3)],
				),
			)
		}
	}
	result, err := run(ctx, typist, strings.TrimSuffix(code, "\n"), func(o sandbox.Output) { print("", o.Data) })
	if !ended {
		print("", []byte("\n"))
	}
	const red, yellow = "\x1b[31m", "\x1b[33m"
	switch {
	case errors.Is(ctx.Err(), context.Canceled):
		print(red, []byte("^C\n"))
	case err != nil:
		print(red, []byte(sandbox.Public(err).Detail+"\n"))
	case result.Error != nil:
		print(red, []byte(describe(result.Error)+"\n"))
	case string(result.Result) != "null":
		print(yellow, append(readable(result.Result), '\n'))
	}
}

func describe(e *sandbox.RunError) string {
	if strings.Contains(e.Stack, e.Message) && e.Stack != "" {
		return e.Stack
	}
	return e.Name + ": " + e.Message
}

func readable(result json.RawMessage) []byte {
	// Only small results are indented, because the indentation grows with the square of the depth.
	if out := new(bytes.Buffer); len(result) > 72 && len(result) < 4<<10 && json.Indent(out, result, "", "  ") == nil {
		return out.Bytes()
	}
	if len(result) > 64<<10 {
		return append(result[:64<<10:64<<10], "…"...)
	}
	return result
}

// A History holds the latest lines that were entered.
type History struct {
	mu    sync.Mutex
	lines []string
}

// Add appends a line, unless it is empty, too long or the same as the last.
func (h *History) Add(line string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if strings.TrimSpace(line) != "" && len(line) <= 4096 && (len(h.lines) == 0 || h.lines[len(h.lines)-1] != line) {
		h.lines = append(h.lines[max(len(h.lines)-199, 0):], line)
	}
}

// Lines returns the lines, oldest first.
func (h *History) Lines() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clip(h.lines)
}

func (h *History) Len() int { return len(h.Lines()) }

// At returns a line, where 0 is the latest.
func (h *History) At(i int) string { return h.Lines()[h.Len()-1-i] }

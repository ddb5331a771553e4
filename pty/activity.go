package pty

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/width"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/pty/internal/feed"
	"github.com/sandbar-edge/sandbar/pty/internal/screen"
)

const (
	// keptHistory is how much output is kept while nobody watches.
	keptHistory = 32 << 10
	// Lines are broken at this width, so that on a terminal at least this wide, no line starts with a sandbox's own
	// text.
	columns = 80
	// prologue hides the cursor, and makes a narrower terminal cut lines instead of wrapping them.
	prologue = "\x1b[?25l\x1b[?7l"

	dim     = "\x1b[2m"
	red     = "\x1b[31m"
	green   = "\x1b[32m"
	cyan    = "\x1b[36m"
	bold    = "\x1b[1m"
	reverse = "\x1b[7m"
	plain   = "\x1b[m"
)

// A margin starts each line of text that comes from a sandbox or a client, so that such text cannot pass for the
// node's.
type margin struct{ colour, sign, text string }

var (
	codeMargin   = margin{cyan, "  > ", bold}
	resultMargin = margin{cyan, "  = ", ""}
	stdoutMargin = margin{dim, "  │ ", ""}
	stderrMargin = margin{red, "  │ ", ""}
)

// Activity is the read-only session that shows a sandbox's runs, commands and background processes.
type Activity struct {
	feed    feed.Feed
	unsaved atomic.Bool

	mu       sync.Mutex
	watchers int
	// unchanged ends when the first watcher comes, or the last goes.
	unchanged context.Context
	change    context.CancelFunc
	processes map[string]*Entry
	// behind holds the entries that have skipped output. catching is set while a call of catchUp is scheduled.
	behind   map[*Entry]bool
	catching bool
	out      []byte // text that has not been added to the feed yet
	// last is the entry that wrote last. If it left a line unfinished, margin and column describe that line.
	last   *Entry
	margin margin
	column int
}

func (a *Activity) watch() (done func()) {
	count := func(by int) {
		a.mu.Lock()
		defer a.mu.Unlock()
		was := a.watchers > 0
		a.watchers += by
		if was != (a.watchers > 0) && a.change != nil {
			a.change()
			a.unchanged = nil
			a.change = nil
		}
	}
	count(1)
	a.catchUp()
	return func() { count(-1) }
}

// catchUp shows the end of each entry's skipped output, because no further output may come to trigger that.
func (a *Activity) catchUp() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for e := range a.behind {
		e.catchUp()
	}
	a.catching = false
	a.flush()
}

// Watched reports whether anybody is watching.
func (a *Activity) Watched() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.watchers > 0
}

// watchState is like Watched, and also returns a context that ends when the answer changes.
func (a *Activity) watchState() (watched bool, _ context.Context) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.change == nil {
		a.unchanged, a.change = context.WithCancel(context.Background())
	}
	return a.watchers > 0, a.unchanged
}

func afterFirstLine(text []byte) []byte {
	_, rest, _ := bytes.Cut(text, []byte("\n"))
	return rest
}

// wholeLines returns the text in a feed. It leaves out a first line whose start, and so its margin, has been dropped.
func wholeLines(state feed.State) (text []byte) {
	for _, block := range state.Blocks {
		text = append(text, block.Data...)
	}
	if state.Start() > 0 {
		return afterFirstLine(text)
	}
	return text
}

func (a *Activity) show(context.Context) []sandbox.Frame {
	state := a.feed.State()
	return []sandbox.Frame{
		{Position: state.End.Position, Data: append([]byte(screen.Reset+prologue), wholeLines(state)...), Screen: true},
		state.End,
	}
}

// The methods from here to text need a.mu.

func (a *Activity) flush() {
	if len(a.out) == 0 {
		return
	}
	frame := a.feed.End()
	frame.Data = a.out
	frame.Cursor += int64(len(a.out))
	a.out = nil
	a.unsaved.Store(true)
	a.feed.Add(frame)
	if a.watchers == 0 {
		a.feed.Trim(keptHistory)
	}
}

func (a *Activity) fallBehind(e *Entry) {
	if a.behind == nil {
		a.behind = map[*Entry]bool{}
	}
	a.behind[e] = true
	if a.watchers > 0 && !a.catching {
		a.catching = true
		time.AfterFunc(time.Second, a.catchUp)
	}
}

func (a *Activity) endLine() {
	if a.column > 0 {
		a.out = append(a.out, plain+"\r\n"...)
		a.column = 0
	}
}

// line writes a line of the node's own text, without a margin.
func (a *Activity) line(format string, args ...any) {
	a.endLine()
	a.out = append(fmt.Appendf(a.out, format, args...), plain+"\r\n"...)
}

// cells returns a character's width in columns. It returns 0 for a character that is left out because it could move or
// hide others.
func cells(r rune) int {
	if r >= ' ' && r < 0x7f {
		return 1
	}
	if unicode.In(r, unicode.Cc, unicode.Cf, unicode.Zl, unicode.Zp) {
		return 0
	}
	kind := width.LookupRune(r).Kind()
	if kind == width.EastAsianWide || kind == width.EastAsianFullwidth || r > 0xffff {
		return 2
	}
	return 1
}

// text writes untrusted text behind a margin. A carriage return restarts the line, as a progress bar expects.
func (a *Activity) text(m margin, text string) {
	const marginWidth = 4
	if a.margin != m {
		a.endLine()
	}
	a.margin = m
	for _, r := range text {
		n := cells(r)
		if r == '\t' {
			n = 8 - max(a.column-marginWidth, 0)%8
		}
		if r == '\r' && a.column > 0 {
			a.column = columns + 1
		} else if n == 0 && r != '\n' {
			continue
		} else if a.column > columns && r != '\n' {
			a.out = append(a.out, plain+"\r\x1b[K"...)
			a.column = 0
		} else if a.column+n > columns {
			a.endLine()
			if r == '\n' {
				continue
			}
		}
		if a.column == 0 {
			a.out = append(a.out, m.colour+m.sign+plain+m.text...)
			a.column = marginWidth
		}
		switch r {
		case '\r':
		case '\n':
			a.endLine()
		case '\t':
			a.out = append(a.out, strings.Repeat(" ", n)...)
			a.column += n
		default:
			a.out = utf8.AppendRune(a.out, r)
			a.column += n
		}
	}
}

// Background remembers the entry of a background process, so that the entry can continue after a sleep.
func (a *Activity) Background(id string, e *Entry) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.processes == nil {
		a.processes = map[string]*Entry{}
	}
	a.processes[id] = e
	e.process = id
}

// Processes returns the entries of the background processes that have not ended, by process ID.
func (a *Activity) Processes() map[string]*Entry {
	a.mu.Lock()
	defer a.mu.Unlock()
	return maps.Clone(a.processes)
}

type savedEntry struct {
	Kind, Title string
	Started     time.Time
	Offset      int64
}

func (a *Activity) savedProcesses() map[string]savedEntry {
	a.mu.Lock()
	defer a.mu.Unlock()
	all := map[string]savedEntry{}
	for id, e := range a.processes {
		all[id] = e.savedEntry
	}
	return all
}

func (a *Activity) setProcesses(saved map[string]savedEntry) {
	for _, e := range a.Processes() {
		e.End(false, "ended: a snapshot was restored")
	}
	for id, e := range saved {
		a.Background(id, a.newEntry(e))
	}
}

package pty

import (
	"bytes"
	"context"
	"strings"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/pty/internal/filter"
)

const (
	// Only the start of an entry's code and of its result is shown.
	maxCodeBytes, maxCodeLines, maxResultBytes = 4 << 10, 40, 400
	// While nobody watches, an entry shows its first unwatchedBytes of output. While somebody does, it shows
	// watchedRate bytes each second. Of any further output, it shows the last tailBytes.
	unwatchedBytes, watchedRate, tailBytes = 2 << 10, 128 << 10, 1 << 10
)

// An Entry is a run, a command or a background process in the activity session.
type Entry struct {
	activity *Activity
	// following is held during Follow.
	following sync.Mutex

	// The activity's mutex guards the rest.
	savedEntry
	process string
	ended   bool
	filters [2]filter.Filter
	// shown counts the bytes of output that have been shown since the time in since.
	shown int
	since time.Time
	// skipped counts the bytes that have not been shown, and tail holds the last of them.
	skipped int64
	tail    []byte
}

func (a *Activity) newEntry(saved savedEntry) *Entry {
	return &Entry{
		activity:   a,
		savedEntry: saved,
		since:      saved.Started,
		filters:    [2]filter.Filter{{Plain: true}, {Plain: true}},
	}
}

// head returns the start of a text, up to limit bytes and a number of lines. An ellipsis marks a text that was cut.
func head(text string, limit, lines int) string {
	end := 0
	for line := range strings.Lines(text[:min(len(text), limit)]) {
		lines--
		if lines >= 0 {
			end += len(line)
		}
	}
	if end == len(text) {
		return text
	}
	return strings.ToValidUTF8(text[:end], "") + "…"
}

// Begin adds an entry, with a kind such as "run" or "exec", and shows its code.
func (a *Activity) Begin(kind, code string) *Entry {
	code = strings.ReplaceAll(head(strings.TrimSpace(code), maxCodeBytes, maxCodeLines), "\r", "")
	title := []rune{}
	room := 40
	for _, r := range head(code, 200, 1) {
		room -= cells(r)
		if cells(r) > 0 && room >= 0 {
			title = append(title, r)
		}
	}
	e := a.newEntry(savedEntry{Kind: kind, Title: string(title), Started: time.Now()})
	a.mu.Lock()
	defer a.mu.Unlock()
	a.line("")
	a.line("%s %s %s%s %s", reverse+bold, kind, plain, dim, e.Started.UTC().Format("2006-01-02 15:04:05 UTC"))
	a.text(codeMargin, code)
	a.endLine()
	a.last = e
	a.flush()
	return e
}

// resume repeats the entry's title if another entry has written since this one did.
func (e *Entry) resume() {
	if a := e.activity; a.last != e {
		a.last = e
		a.line("%s %s %s%s %s", reverse+dim, e.Kind, plain, dim, e.Title)
	}
}

// Print shows output, or as much of it as there is room for.
func (e *Entry) Print(output sandbox.Output) {
	a := e.activity
	a.mu.Lock()
	defer a.mu.Unlock()
	e.print(output)
	a.flush()
}

func (e *Entry) print(output sandbox.Output) {
	a := e.activity
	limit := unwatchedBytes
	if e.ended || len(output.Data) == 0 {
		return
	}
	if a.watchers > 0 {
		limit = watchedRate
		if time.Since(e.since) > time.Second || e.shown == unwatchedBytes {
			e.shown = 0
			e.since = time.Now()
			e.catchUp()
		}
	}
	room := min(max(limit-e.shown, 0), len(output.Data))
	e.shown += room
	e.show(output.Stderr, output.Data[:room])
	if rest := output.Data[room:]; len(rest) > 0 {
		e.skipped += int64(len(rest))
		e.tail = append(e.tail, rest[max(len(rest)-tailBytes, 0):]...)
		e.tail = e.tail[max(len(e.tail)-tailBytes, 0):]
		a.fallBehind(e)
	}
}

func (e *Entry) show(stderr bool, data []byte) {
	f := &e.filters[0]
	m := stdoutMargin
	if stderr {
		f = &e.filters[1]
		m = stderrMargin
	}
	if text, _ := f.Pass(data); len(text) > 0 {
		e.resume()
		e.activity.text(m, string(text))
	}
}

// catchUp shows the tail of what was skipped.
func (e *Entry) catchUp() {
	if e.skipped > int64(len(e.tail)) {
		if _, lines, found := bytes.Cut(e.tail, []byte("\n")); found && len(lines) > 0 {
			e.tail = lines
		}
		e.resume()
		e.activity.line("%s  ┆ %d bytes are not shown", dim, e.skipped-int64(len(e.tail)))
		e.filters = [2]filter.Filter{{Plain: true}, {Plain: true}}
	}
	e.show(false, e.tail)
	e.skipped = 0
	e.tail = nil
	delete(e.activity.behind, e)
}

// Return shows a run's result, or its error if failed is set.
func (e *Entry) Return(failed bool, text string) {
	a := e.activity
	m := resultMargin
	if failed {
		m = stderrMargin
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	e.catchUp()
	e.resume()
	a.endLine()
	a.text(m, head(text, maxResultBytes, 8))
}

// End shows the outcome and how long the entry took. The outcome must be the node's own text. Only the first call
// counts.
func (e *Entry) End(well bool, outcome string) {
	a := e.activity
	sign := red + "  ✗ "
	if well {
		sign = green + "  ✓ "
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if e.ended {
		return
	}
	took := time.Since(e.Started).Round(100 * time.Microsecond)
	if took > time.Second {
		took = took.Round(100 * time.Millisecond)
	}
	e.catchUp()
	e.resume()
	a.line("%s%s%s%s after %v", sign, outcome, plain, dim, took)
	e.ended = true
	a.last = nil
	if a.processes[e.process] == e {
		delete(a.processes, e.process)
	}
	a.flush()
}

// Follow shows a background process's output until the process exits, ctx ends or read fails. It returns the last state
// of the process. While nobody watches, it only waits for the exit, and then shows the end of the output.
func (e *Entry) Follow(
	ctx context.Context,
	read func(ctx context.Context, offset int64, wait bool) (sandbox.Log, error),
) (sandbox.Process, error) {
	const beyond = 1 << 62
	e.following.Lock()
	defer e.following.Unlock()
	a := e.activity
	log, err := read(ctx, beyond, false)
	for err == nil {
		watched, unchanged := a.watchState()
		a.mu.Lock()
		offset := e.Offset
		ended := e.ended
		a.mu.Unlock()
		if ended || log.Process.ExitCode != nil && offset >= log.Process.LogBytes {
			break
		}
		if !watched && log.Process.ExitCode == nil {
			offset = beyond
		} else if behind := log.Process.LogBytes - offset; behind > watchedRate/4 ||
			!watched && behind > unwatchedBytes {
			offset = log.Process.LogBytes - tailBytes
		}
		waiting, release := sandbox.Within(ctx, unchanged)
		log, err = read(waiting, offset, true)
		release()
		if err != nil && unchanged.Err() != nil {
			log, err = read(ctx, beyond, false)
		} else if err == nil && offset != beyond {
			e.take(log)
		}
		sandbox.Pause(ctx, 20*time.Millisecond) // so that a flood costs its guest little
	}
	return log.Process, err
}

func (e *Entry) take(log sandbox.Log) {
	a := e.activity
	a.mu.Lock()
	defer a.mu.Unlock()
	if log.Offset > e.Offset && !e.ended {
		e.skipped = e.skipped + log.Offset - e.Offset
		e.tail = nil
		e.catchUp()
	}
	for _, output := range log.Outputs {
		e.print(output)
	}
	e.Offset = log.End()
	a.flush()
}

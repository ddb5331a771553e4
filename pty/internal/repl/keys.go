package repl

import (
	"bytes"
	"context"
	"io"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

const (
	ctrlC, esc           = 0x03, 0x1b
	pasteStart, pasteEnd = "\x1b[200~", "\x1b[201~"
	// maxAhead is how much may be typed before it is read.
	maxAhead = 2 << 20
)

// Keys buffers input for the line editor. It passes on at most one line at a time. It marks text as pasted, because the
// editor drops typed text beyond 4,096 characters.
type Keys struct {
	mu      sync.Mutex
	changed *sync.Cond
	ahead   []byte
	closed  bool
	// typed counts all the bytes that have been typed. spans says who typed them, from the last key that was read on.
	typed int64
	spans []typistSpan
	// interrupt, if set, is what Ctrl-C does.
	interrupt func()

	pasting, afterReturn, interrupted bool
	// length is the length of the current statement so far.
	length int
}

// A typistSpan is a run of keys from one typist, which ends at an offset.
type typistSpan struct {
	typist any
	end    int64
}

// Type adds input. It waits while too much is unread, unless the input has a Ctrl-C that can interrupt a run. The
// typist must be comparable, and is passed to the run of each statement that this input completes.
func (k *Keys) Type(ctx context.Context, data []byte, typist any) error {
	defer context.AfterFunc(ctx, func() { k.with(func() {}) })()
	k.mu.Lock()
	defer k.mu.Unlock()
	for len(k.ahead) > maxAhead && (k.interrupt == nil || bytes.IndexByte(data, ctrlC) < 0) && !k.closed &&
		ctx.Err() == nil {
		k.changed.Wait()
	}
	if k.closed {
		return sandbox.Interrupted.Errorf("the session stopped before it took the input")
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	k.dropSpans()
	if last := len(k.spans) - 1; last >= 0 && k.spans[last].typist == typist {
		k.spans = k.spans[:last]
	}
	k.ahead = append(k.ahead, data...)
	k.typed += int64(len(data))
	k.spans = append(k.spans, typistSpan{typist, k.typed})
	k.seekInterrupt(len(k.ahead) - len(data))
	k.changed.Broadcast()
	return nil
}

func (k *Keys) dropSpans() {
	for len(k.spans) > 1 && k.spans[0].end < k.typed-int64(len(k.ahead)) {
		k.spans = k.spans[1:]
	}
}

// typist returns who typed the last key that was read.
func (k *Keys) typist() any {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.dropSpans()
	return k.spans[0].typist
}

func (k *Keys) with(change func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	change()
	k.changed.Broadcast()
}

func (k *Keys) close() { k.with(func() { k.closed = true }) }
func (k *Keys) startStatement() {
	k.with(func() {
		k.length = 0
		k.interrupted = false
	})
}

// seekInterrupt looks for a Ctrl-C, and drops the input before it as a terminal would.
func (k *Keys) seekInterrupt(from int) {
	if i := bytes.IndexByte(k.ahead[from:], ctrlC); i >= 0 && k.interrupt != nil {
		k.interrupt()
		k.ahead = k.ahead[from+i+1:]
		k.interrupt = nil
		k.pasting = false
	}
}

func (k *Keys) onInterrupt(do func()) (stop func()) {
	k.with(func() {
		k.interrupt = do
		k.seekInterrupt(0)
	})
	return func() { k.with(func() { k.interrupt = nil }) }
}

// afterLine reports how the last line ended, and whether another line is waiting.
func (k *Keys) afterLine() (interrupted, pasting, waiting bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.interrupted, k.pasting, bytes.ContainsAny(k.ahead[min(len(k.ahead), 1):], "\r\n")
}

// Read gives the editor its next input.
func (k *Keys) Read(p []byte) (int, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	defer k.changed.Broadcast()
	for !k.closed {
		key, size := k.next(len(p) - len(pasteStart+pasteEnd) - len(`\ufffd`))
		k.ahead = k.ahead[size:]
		if key != "" {
			return copy(p, key), nil
		}
		if size == 0 {
			k.changed.Broadcast()
			k.changed.Wait()
		}
	}
	return 0, io.EOF
}

// next returns the next key or run of text, and how many bytes of input it used. A size of 0 means that more input is
// needed.
func (k *Keys) next(room int) (key string, size int) {
	if !utf8.FullRune(k.ahead) {
		return "", 0
	}
	first := k.ahead[0]
	afterReturn := k.afterReturn
	k.afterReturn = first == '\r'
	switch {
	case first == '\n' && afterReturn:
		return "", 1
	case first == '\r' || first == '\n':
		return k.counted("\r", k.pasting), 1
	case first == ctrlC:
		k.interrupted = true
		k.pasting = false
		return "\x05\r", 1 // to the end of the line, and Enter
	case first == esc:
		return k.sequence()
	case first < ' ' && first != '\t' || first == 0x7f:
		return string(rune(first)), 1
	}
	var text strings.Builder
	for text.Len() < room && utf8.FullRune(k.ahead[size:]) {
		r, n := utf8.DecodeRune(k.ahead[size:])
		if r < 0x80 && r != '\t' && unicode.IsControl(r) {
			break
		}
		size += n
		if r == utf8.RuneError { // which the editor takes for half a key
			text.WriteString(`\ufffd`)
		} else {
			text.WriteRune(r)
		}
	}
	return k.counted(pasteStart+text.String()+pasteEnd, true), size
}

// counted adds a key to the statement's length. If allowed, it drops the key once the statement is too long to run.
func (k *Keys) counted(key string, mayDrop bool) string {
	if k.length > 2*sandbox.MaxCodeBytes && mayDrop {
		return ""
	}
	k.length += max(len(key)-len(pasteStart+pasteEnd), 1)
	return key
}

// sequence returns the next escape sequence. As in the editor, a sequence ends at a letter or a tilde.
func (k *Keys) sequence() (key string, size int) {
	const longest = 16
	head := k.ahead[:min(len(k.ahead), longest)]
	end := 1 + bytes.IndexFunc(head[1:], func(r rune) bool { return r < ' ' || r >= '~' || unicode.IsLetter(r) })
	switch {
	case end == 0 && len(head) < longest:
		return "", 0
	case end == 0 || head[end] < ' ' || head[end] > '~':
		return "", 1
	}
	key = string(head[:end+1])
	if key == pasteStart || key == pasteEnd {
		k.pasting = key == pasteStart
		return "", len(key)
	}
	return key, len(key)
}

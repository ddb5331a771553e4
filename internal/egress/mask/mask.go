// Package mask hides values in what an upstream answers. It writes an asterisk over each of
// their bytes, so no length changes.
package mask

import (
	"bytes"
	"io"
	"net/http"
	"strings"
)

// Values are those to hide. None may be empty.
type Values []string

// Text hides them in a string.
func (values Values) Text(text string) string {
	data := []byte(text)
	values.cover(data, []byte(text))
	return string(data)
}

// cover hides in out what it finds in the same places of seen, overlaps included.
func (values Values) cover(out, seen []byte) {
	for _, value := range values {
		for from, done := 0, 0; ; from++ {
			i := bytes.Index(seen[from:], []byte(value))
			if i < 0 {
				break
			}
			from += i
			for done = max(done, from); done < from+len(value); done++ {
				out[done] = '*'
			}
		}
	}
}

// Header hides them in values, and drops a field that has one in its name, in any letter case.
func (values Values) Header(header http.Header) {
	for name, list := range header {
		for i := range list {
			list[i] = values.Text(list[i])
		}
		for _, value := range values {
			if len(name) >= len(value) && len(value) > hesitateAt &&
				strings.Contains(strings.ToLower(name), strings.ToLower(value)) {
				delete(header, name)
			}
		}
	}
}

// hesitateAt is how much of a value's start a read must end with for that to be held back until
// the next. To hold less would now and then stall a stream that waits for an answer. So this many
// bytes, less one, can show if the upstream pauses after them.
const hesitateAt = 4

type reader struct {
	values Values
	from   io.Reader
	// seen is what was read, and out the same with values hidden. The first given bytes of both
	// have been passed on, and those up to ready may be.
	seen, out    []byte
	given, ready int
	err          error
}

// Reader hides them in a stream, however that is cut into reads.
func (values Values) Reader(from io.Reader) io.Reader { return &reader{values: values, from: from} }

func (r *reader) Read(p []byte) (int, error) {
	for r.given == r.ready && r.err == nil && len(p) > 0 {
		r.fill(p)
	}
	n := copy(p, r.out[r.given:r.ready])
	r.given += n
	if r.given < r.ready {
		return n, nil
	}
	return n, r.err
}

func (r *reader) fill(scratch []byte) {
	drop := min(len(r.seen)-r.begun(1), r.given)
	var n int
	n, r.err = r.from.Read(scratch)
	r.seen = append(r.seen[:copy(r.seen, r.seen[drop:])], scratch[:n]...)
	r.out = append(r.out[:copy(r.out, r.out[drop:])], scratch[:n]...)
	r.values.cover(r.out, r.seen)
	// A stream that breaks keeps what was held back.
	r.given = r.given - drop
	r.ready = len(r.out)
	if r.err != io.EOF {
		r.ready = max(r.given, r.ready-r.begun(hesitateAt))
	}
}

// begun returns the length of the longest end of seen that may be the start of a value, if that has at
// least some bytes. It compares only the first few, or else what is held back would confirm guesses at the rest.
func (r *reader) begun(least int) (longest int) {
	for _, value := range r.values {
		for n := min(len(value)-1, len(r.seen)); n > longest && n >= least; n-- {
			if start := value[:min(n, hesitateAt)]; string(r.seen[len(r.seen)-n:][:len(start)]) == start {
				longest = n
			}
		}
	}
	return longest
}

// Package mask hides secret values in a server's response. It replaces each byte of a value with an asterisk, so no
// length changes.
package mask

import (
	"bytes"
	"io"
	"net/http"
	"strings"
)

// Values are the strings to hide. None may be empty.
type Values []string

// Text hides the values in a string.
func (values Values) Text(text string) string {
	data := []byte(text)
	values.cover(data, []byte(text))
	return string(data)
}

// cover finds the values in seen, including overlapping matches, and hides the same positions in out.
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

// Header hides the values in a header's fields. It drops a field whose name contains a value, in any letter case.
func (values Values) Header(header http.Header) {
	for name, list := range header {
		for i := range list {
			list[i] = values.Text(list[i])
		}
		for _, value := range values {
			if len(name) >= len(value) && len(value) > minHeldPrefix &&
				strings.Contains(strings.ToLower(name), strings.ToLower(value)) {
				delete(header, name)
			}
		}
	}
}

// If a read ends with at least minHeldPrefix bytes of a value's start, those bytes are held back until the next read.
// Holding back shorter prefixes would now and then stall a stream that waits for an answer. The price is that up to
// minHeldPrefix-1 bytes of a value can show, if the server pauses after them.
const minHeldPrefix = 4

type reader struct {
	values Values
	from   io.Reader
	// seen holds the bytes that were read, and out holds the same bytes with the values hidden. out[:given] has been
	// returned to the caller, and out[given:ready] may be returned.
	seen, out    []byte
	given, ready int
	err          error
}

// Reader hides the values in a stream, however the stream is split into reads.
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
	drop := min(len(r.seen)-r.possiblePrefix(1), r.given)
	var n int
	n, r.err = r.from.Read(scratch)
	r.seen = append(r.seen[:copy(r.seen, r.seen[drop:])], scratch[:n]...)
	r.out = append(r.out[:copy(r.out, r.out[drop:])], scratch[:n]...)
	r.values.cover(r.out, r.seen)
	// If the stream breaks, the bytes that were held back are never returned.
	r.given = r.given - drop
	r.ready = len(r.out)
	if r.err != io.EOF {
		r.ready = max(r.given, r.ready-r.possiblePrefix(minHeldPrefix))
	}
}

// possiblePrefix returns the length of the longest suffix of seen that may be the start of a value, or 0 if that length
// is below least. It compares only the first minHeldPrefix bytes. Otherwise a sandbox could guess the rest of a value
// by watching what is held back.
func (r *reader) possiblePrefix(least int) (longest int) {
	for _, value := range r.values {
		for n := min(len(value)-1, len(r.seen)); n > longest && n >= least; n-- {
			if start := value[:min(n, minHeldPrefix)]; string(r.seen[len(r.seen)-n:][:len(start)]) == start {
				longest = n
			}
		}
	}
	return longest
}

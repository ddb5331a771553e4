// Package jsonlimit refuses JSON that has too many values, before a door decodes it.
//
// A value can take two bytes in a request, and hundreds once it has been decoded and validated. So a limit on
// bytes alone lets one request take gigabytes.
package jsonlimit

import (
	"bytes"
	"io"
	"slices"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// MaxValues is well above what the limits on lists and maps add up to in a real request.
const MaxValues = 100_000

// Check refuses JSON with more than MaxValues items and fields in all. It leaves other faults to the decoder.
func Check(data []byte) error {
	if len(data) <= MaxValues {
		return nil
	}
	values := 0
	for at := 0; at < len(data) && values <= MaxValues; at = next(data, at) {
		if c := data[at]; c == ',' || c == '[' || c == '{' {
			values++
		}
	}
	if values > MaxValues {
		return sandbox.TooLarge.Errorf("the request's lists and maps have over %d entries in all; "+
			"send bulk data as a file, or as a run's input", MaxValues)
	}
	return nil
}

// Read reads and checks a body whose size is limited already, and returns it to be read again.
func Read(body io.ReadCloser) (io.ReadCloser, error) {
	data, err := io.ReadAll(body)
	if err != nil {
		return body, sandbox.Invalid.Errorf("the body cannot be read: %v", err)
	}
	return io.NopCloser(bytes.NewReader(data)), Check(data)
}

// Without returns a JSON object with null as the value of one field. That is for a field which is passed on
// without being decoded, and so may have any number of values.
func Without(field string, data []byte) []byte {
	key := []byte(`"` + field + `"`)
	depth := 0
	named := false
	start := -1
	for at := 0; at < len(data); at = next(data, at) {
		c := data[at]
		if depth == 1 && start >= 0 && (c == ',' || c == '}') {
			return slices.Concat(data[:start], []byte("null"), data[at:])
		}
		switch {
		case c == '[' || c == '{':
			depth++
		case c == ']' || c == '}':
			depth--
		case depth == 1 && c == '"':
			named = bytes.HasPrefix(data[at:], key)
		case depth == 1 && c == ':' && named:
			start = at + 1
		}
	}
	return data
}

// next returns the position after a byte, or after the whole string that starts there.
func next(data []byte, at int) int {
	if data[at] != '"' {
		return at + 1
	}
	for at++; at < len(data) && data[at] != '"'; at++ {
		if data[at] == '\\' {
			at++
		}
	}
	return at + 1
}

package vms

import (
	"bytes"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// maxAnswer has room for the largest result and the most rich outputs.
const maxAnswer = 2*sandbox.MaxResultBytes + 4<<20

// An answerSplitter splits one of an interpreter's output streams into the code's own output and the answer. The answer
// follows the output, between two copies of a random mark.
type answerSplitter struct {
	// mark starts with a NUL byte and contains no other.
	mark []byte
	// held is output that might be the start of the first mark. Once that mark has been found, held is the answer so
	// far.
	held           []byte
	opened, closed bool
}

// add takes the next part of the stream, and returns the code's output in that part.
func (f *answerSplitter) add(data []byte) (output []byte) {
	if f.closed {
		return nil
	}
	from := max(len(f.held)-len(f.mark), 0)
	f.held = append(f.held, data...)
	if !f.opened {
		before, after, found := bytes.Cut(f.held, f.mark)
		if last := bytes.LastIndexByte(before, 0); !found && last >= 0 && bytes.HasPrefix(f.mark, before[last:]) {
			before, after = before[:last], before[last:]
		}
		output = before
		f.held = after
		f.opened = found
		from = 0
		if !found {
			return output
		}
	}
	if end := bytes.Index(f.held[from:], f.mark); end >= 0 {
		f.held = f.held[:from+end]
		f.closed = true
	} else if len(f.held) > maxAnswer {
		f.held = nil
		f.closed = true
	}
	return output
}

package vms

import (
	"bytes"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// maxAnswer leaves room for an outcome beside the largest result and the most outputs.
const maxAnswer = 2*sandbox.MaxResultBytes + 4<<20

// A answerSplitter parts one of an interpreter's streams into the code's output, and the answer that
// follows between two marks.
type answerSplitter struct {
	// mark starts with the only NUL in it.
	mark []byte
	// held is what may be the start of the first mark, and after that the answer.
	held           []byte
	opened, closed bool
}

// add returns the output in the next part of the stream.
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

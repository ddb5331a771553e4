package agent

import "github.com/sandbar-edge/sandbar/internal/sandbox"

const (
	// logLimit bounds a log's memory. Each of its parts costs partCost beside its bytes.
	logLimit = 1 << 20
	partCost = 128
	maxPart  = 32 << 10
	// maxRead bounds the output in one answer, with the same cost for each part.
	maxRead = 256 << 10
)

// A log holds a process's latest output on both streams, in the order of arrival. An offset counts all the bytes that
// the process has ever printed, and the log keeps those from start to end.
type log struct {
	parts      []sandbox.Output
	start, end int64
}

// add appends output. It extends the last part if that is of the same stream and has room.
func (l *log) add(stderr bool, data []byte) {
	if len(data) == 0 {
		return
	}
	l.end += int64(len(data))
	if len(l.parts) > 0 {
		last := &l.parts[len(l.parts)-1]
		if last.Stderr == stderr && len(last.Data)+len(data) <= maxPart {
			last.Data = append(last.Data, data...)
			return
		}
	}
	l.parts = append(l.parts, sandbox.Output{Stderr: stderr, Data: append([]byte(nil), data...)})
}

func (l *log) full() bool { return l.end-l.start+partCost*int64(len(l.parts)) > logLimit }

func (l *log) dropFirst() {
	l.start += int64(len(l.parts[0].Data))
	l.parts[0], l.parts = sandbox.Output{}, l.parts[1:]
}

func (l *log) trim() {
	for l.full() {
		l.dropFirst()
	}
}

func (l *log) dropBefore(offset int64) {
	for len(l.parts) > 0 && l.start+int64(len(l.parts[0].Data)) <= offset {
		l.dropFirst()
	}
}

// from returns the output from an offset on. It also returns the offset at which that output starts, which is later if
// the log has dropped some.
func (l *log) from(offset int64) (_ int64, outputs []sandbox.Output) {
	offset = min(max(offset, l.start), l.end)
	skip := offset - l.start
	size := 0
	for _, part := range l.parts {
		if skip >= int64(len(part.Data)) {
			skip -= int64(len(part.Data))
			continue
		}
		part.Data = part.Data[skip:]
		skip = 0
		outputs = append(outputs, part)
		size = size + len(part.Data) + partCost
		if size >= maxRead {
			break
		}
	}
	return offset, outputs
}

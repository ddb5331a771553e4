package agent

import "github.com/sandbar-edge/sandbar/internal/sandbox"

const (
	// logLimit bounds a log's memory. Each of its parts costs partCost beside its bytes.
	logLimit = 1 << 20
	partCost = 128
	maxPart  = 32 << 10
	// maxRead bounds one answer likewise.
	maxRead = 256 << 10
)

// A log is the latest of what a process printed on both streams, in the order that it came.
type log struct {
	parts      []sandbox.Output
	start, end int64
}

func (l *log) add(stderr bool, data []byte) {
	if last := len(
		l.parts,
	) - 1; last >= 0 && l.parts[last].Stderr == stderr &&
		len(l.parts[last].Data)+len(data) <= maxPart {
		l.parts[last].Data = append(l.parts[last].Data, data...)
	} else if len(
		data,
	) > 0 {
		l.parts = append(l.parts, sandbox.Output{Stderr: stderr, Data: append([]byte(nil), data...)})
	}
	l.end += int64(len(data))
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

// from returns what follows an offset, and where that really starts.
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

package mask

import (
	"encoding/binary"
	"errors"
	"io"
	"math"
)

type frames struct {
	values Values
	from   io.Reader
	// hold is how many bytes of a message are kept back until the message ends, since a value may continue in the next
	// frame.
	hold int
	// seen holds the bytes that are kept back, and out holds the same bytes with the values hidden.
	seen, out []byte
	ready     []byte
	// left is how many bytes of the frame are unread. final says that the frame ends its message.
	left  uint64
	final bool
}

// Frames hides the values in each message from a WebSocket server. It holds nothing back past the end of a message.
func (values Values) Frames(from io.Reader) io.Reader {
	f := &frames{values: values, from: from}
	for _, value := range values {
		f.hold = max(f.hold, len(value)-1)
	}
	return f
}

func (f *frames) Read(p []byte) (n int, err error) {
	for len(f.ready) == 0 && err == nil && len(p) > 0 {
		if f.left == 0 {
			err = f.readHead()
		} else {
			n, err = f.from.Read(p[:min(uint64(len(p)), f.left)])
			if n > 0 {
				f.left -= uint64(n)
				f.take(p[:n])
			}
		}
	}
	n = copy(p, f.ready)
	f.ready = f.ready[n:]
	if n > 0 {
		return n, nil
	}
	return 0, err
}

func (f *frames) take(payload []byte) {
	f.seen = append(f.seen, payload...)
	f.out = append(f.out, payload...)
	f.values.cover(f.out, f.seen)
	n := max(len(f.out)-f.hold, 0)
	if f.left == 0 && f.final {
		n = len(f.out)
	}
	f.ready = append(f.ready, f.out[:n]...)
	f.seen = f.seen[n:]
	f.out = f.out[n:]
}

// readHead reads a frame's header, and rewrites the length. The new length includes the bytes that were held back from
// the previous frame, and excludes the bytes that will be held back from this frame.
func (f *frames) readHead() error {
	head := make([]byte, 2)
	if _, err := io.ReadFull(f.from, head); err != nil {
		return err
	}
	size := uint64(head[1])
	control := head[0]&0x08 != 0
	if head[0]&0x70 != 0 || size > 127 || control && size > 125 {
		return errors.New("the WebSocket's server compresses or scrambles its frames")
	}
	more := make([]byte, map[uint64]int{126: 2, 127: 8}[size])
	if control {
		more = make([]byte, size)
	}
	if _, err := io.ReadFull(f.from, more); err != nil {
		return err
	}
	if control {
		// A control frame may come between the frames of a message, so it passes at once.
		f.ready = append(head, f.values.Text(string(more))...)
		return nil
	}
	if len(more) > 0 {
		size = min(binary.BigEndian.Uint64(append(make([]byte, 8-len(more)), more...)), math.MaxInt64)
	}
	f.left = size
	f.final = head[0]&0x80 != 0
	size += uint64(len(f.out))
	if !f.final {
		size -= min(size, uint64(f.hold))
	}
	switch {
	case size < 126:
		f.ready = append(head[:1], byte(size))
	case size <= math.MaxUint16:
		f.ready = binary.BigEndian.AppendUint16(append(head[:1], 126), uint16(size))
	default:
		f.ready = binary.BigEndian.AppendUint64(append(head[:1], 127), size)
	}
	f.take(nil)
	return nil
}

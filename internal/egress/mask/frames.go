package mask

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math"
)

type frames struct {
	values Values
	from   io.Reader
	frame  io.Reader
}

// Frames hides them in each frame that a WebSocket's server sends, and holds nothing back past a frame's end.
func (values Values) Frames(from io.Reader) io.Reader {
	return &frames{values, from, bytes.NewReader(nil)}
}

func (f *frames) Read(p []byte) (int, error) {
	n, err := f.frame.Read(p)
	if err != io.EOF {
		return n, err
	} else if n > 0 {
		return n, nil
	}
	head := make([]byte, 2, 10)
	if _, err := io.ReadFull(f.from, head); err != nil {
		return 0, err
	} else if head[0]&0x70 != 0 || head[1]&0x80 != 0 {
		return 0, errors.New("the WebSocket's server compresses or scrambles its frames")
	}
	size := uint64(head[1])
	if more := map[uint64]int{126: 2, 127: 8}[size]; more > 0 {
		head = head[:2+more]
		if _, err := io.ReadFull(f.from, head[2:]); err != nil {
			return 0, err
		}
		size = binary.BigEndian.Uint64(append(make([]byte, 8-more), head[2:]...))
	}
	f.frame = io.MultiReader(bytes.NewReader(head), f.values.Reader(io.LimitReader(f.from, int64(min(size, math.MaxInt64)))))
	return f.Read(p)
}

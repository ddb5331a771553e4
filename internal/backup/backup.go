// Package backup reads and writes the file format of a cluster's backup.
//
// A backup is a line of magic followed by frames, from a Start to a Finish. A frame consists of its kind, a 4-byte
// length, that many bytes, and a CRC-32C. The checksum covers this frame and all earlier frames, so once a frame has
// been read, everything up to it is known to be intact. The bytes are CBOR, except in a Data frame.
package backup

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/codec"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// The second format differs from the first only in what its chunks may hold, which an earlier build cannot read.
const magic, firstMagic = "sandbar backup 2\n", "sandbar backup 1\n"

// A Kind is the type of a frame. The values are part of the format.
type Kind byte

const (
	Start Kind = iota + 1
	// Family holds the records of a sandbox and its forks, and Events names a node's audit log. Data frames follow
	// both: chunks after a Family, and a tar archive after Events. Whole ends the data. Void ends the data too, and
	// tells the reader to discard it.
	Family
	Events
	Data
	Whole
	Void
	Usage
	Settings
	// Beat is a keep-alive, which keeps a connection from seeming idle.
	Beat
	// Failure takes the place of Finish in a backup that failed, and holds the error.
	Failure
	// Finish holds a Summary.
	Finish
)

// maxFrame is above the records of a million forks.
const maxFrame = 1 << 30

// A Summary says what a backup holds, or what was restored.
type Summary struct {
	Cluster       string    `json:"cluster" doc:"The ID of the cluster that was backed up"`
	StartedAt     time.Time `json:"startedAt" doc:"When the backup started. The backup has every write that was confirmed before this time"`
	Sandboxes     int       `json:"sandboxes"`
	AwakeVMs      int       `json:"awakeVms,omitempty" doc:"How many sandboxes with a VM were awake. The backup has their files as last committed, and none of their processes"`
	Jurisdictions []string  `json:"jurisdictions,omitempty" doc:"The jurisdictions to which some of the backup's files or logs are bound"`
	Omissions     []string  `json:"omissions,omitempty" doc:"What was left out, and why"`
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A Writer writes a whole frame at a time. After a failure it writes nothing more.
type Writer struct {
	mu  sync.Mutex
	to  io.Writer
	sum uint32
	err error
}

// NewWriter starts a backup, whose first frame must be a Start.
func NewWriter(to io.Writer) *Writer {
	_, err := io.WriteString(to, magic)
	return &Writer{to: to, err: err}
}

// Err returns the writer's first failure, or nil.
func (w *Writer) Err() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.err
}

func (w *Writer) frame(kind Kind, data []byte) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err == nil && len(data) > maxFrame {
		w.err = sandbox.TooLarge.Errorf("a part of the backup has %d bytes, over the limit of %d", len(data), maxFrame)
	} else if w.err == nil {
		head := binary.BigEndian.AppendUint32([]byte{byte(kind)}, uint32(len(data)))
		w.sum = crc32.Update(crc32.Update(w.sum, castagnoli, head), castagnoli, data)
		_, w.err = w.to.Write(slices.Concat(head, data, binary.BigEndian.AppendUint32(nil, w.sum)))
	}
	return w.err
}

// Put writes a frame with a value, which may be nil.
func (w *Writer) Put(kind Kind, value any) error {
	data, err := codec.Marshal(value)
	if err != nil {
		return err
	}
	return w.frame(kind, data)
}

// Write writes bytes as Data frames.
func (w *Writer) Write(data []byte) (int, error) {
	for part := range slices.Chunk(data, 1<<20) {
		w.frame(Data, part)
	}
	return len(data), w.Err()
}

// A Reader reads one backup, or several that follow each other.
type Reader struct {
	from   *bufio.Reader
	sum    uint32
	offset int64
	inside bool
}

// NewReader returns a Reader that is at the start of a backup.
func NewReader(from io.Reader) *Reader { return &Reader{from: bufio.NewReaderSize(from, 256<<10)} }

func (r *Reader) damaged(why string) error {
	return sandbox.InvalidArchive.Errorf("the backup is damaged: after byte %d %s; use another copy", r.offset, why)
}

func (r *Reader) begin() error {
	line, err := r.from.Peek(len(magic))
	switch {
	case len(line) == 0 && err == io.EOF && r.offset > 0:
		return io.EOF
	case err != nil && err != io.EOF:
		return err
	case string(line) == magic || string(line) == firstMagic:
		r.from.Discard(len(magic))
		r.sum = 0
		r.offset = r.offset + int64(len(magic))
		return nil
	case len(line) == len(magic) && strings.HasPrefix(string(line), "sandbar backup "):
		return sandbox.InvalidArchive.Errorf(
			"the backup has a later format than this build's, which is 1; upgrade sandbar",
		)
	case r.offset > 0:
		return r.damaged("it goes on past its end")
	}
	return sandbox.InvalidArchive.Errorf(`this is not what "sandbar backup" writes; decrypt or unpack it first`)
}

// Next returns the next frame, skipping any Beat. It returns io.EOF only after a Finish.
func (r *Reader) Next() (Kind, []byte, error) {
	if !r.inside {
		if err := r.begin(); err != nil {
			return 0, nil, err
		}
	}
	for {
		kind, data, err := r.frame()
		switch {
		case err != nil:
			return 0, nil, err
		case (kind == Start) == r.inside || kind < Start || kind > Finish:
			return 0, nil, r.damaged("a part is out of place")
		case kind == Failure:
			var why sandbox.Error
			codec.Unmarshal(data, &why)
			return 0, nil, sandbox.InvalidArchive.Errorf("the backup was not finished: %s", why.Detail)
		case kind != Beat:
			r.inside = kind != Finish
			return kind, data, nil
		}
	}
}

func (r *Reader) frame() (Kind, []byte, error) {
	var head [5]byte
	// The buffer grows only as bytes arrive, so a false length costs little.
	var body bytes.Buffer
	_, err := io.ReadFull(r.from, head[:])
	size := int64(binary.BigEndian.Uint32(head[1:]))
	if size > maxFrame {
		return 0, nil, r.damaged("a part has an impossible length")
	}
	if err == nil {
		body.Grow(int(min(size, 1<<20)) + 4 + bytes.MinRead)
		_, err = io.CopyN(&body, r.from, size+4)
	}
	if err == io.EOF || err == io.ErrUnexpectedEOF {
		return 0, nil, r.damaged("it is cut short")
	}
	if err != nil {
		return 0, nil, err
	}
	data := body.Bytes()[:size]
	r.sum = crc32.Update(crc32.Update(r.sum, castagnoli, head[:]), castagnoli, data)
	if r.sum != binary.BigEndian.Uint32(body.Bytes()[size:]) {
		return 0, nil, r.damaged("a checksum does not match")
	}
	r.offset += int64(len(head) + body.Len())
	return Kind(head[0]), data, nil
}

// Check reads to the end, and returns each backup's summary if all is intact.
func Check(from io.Reader) (all []Summary, _ error) {
	for r := NewReader(from); ; {
		kind, data, err := r.Next()
		if err == io.EOF {
			return all, nil
		}
		if err != nil {
			return nil, err
		}
		if kind == Finish {
			all = append(all, Summary{})
			if codec.Unmarshal(data, &all[len(all)-1]) != nil {
				return nil, r.damaged("its summary cannot be read")
			}
		}
	}
}

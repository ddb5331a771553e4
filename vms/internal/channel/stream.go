package channel

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/fxamacker/cbor/v2"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// MaxItems bounds each list in a message, and with it what a message can unpack to.
const MaxItems = 16384

var (
	encoding, _ = cbor.EncOptions{Time: cbor.TimeRFC3339NanoUTC}.EncMode()
	// A file's name need not be UTF-8.
	decoding, _ = cbor.DecOptions{
		UTF8:             cbor.UTF8DecodeInvalid,
		MaxArrayElements: MaxItems,
		NaN:              cbor.NaNDecodeForbidden,
		Inf:              cbor.InfDecodeForbidden,
	}.DecMode()
)

// A Stream carries messages both ways until either end closes it. One goroutine may send
// while another receives.
type Stream struct {
	s      *Session
	id     uint32
	ctx    context.Context
	cancel context.CancelCauseFunc
	// These are signalled when a blocked Receive or Send should try again.
	readable, writable chan struct{}

	// The session's mutex guards the rest.
	inbox  [][]byte
	unread int // the cost of the messages that have arrived and have not been credited
	read   int // the part of unread that has left the inbox
	credit int
	ended  error // set when the other end closes: io.EOF, or its error
}

// add registers a new stream. The caller holds s.mu.
func (s *Session) add(id uint32) *Stream {
	stream := &Stream{s: s, id: id, credit: window, readable: make(chan struct{}, 1), writable: make(chan struct{}, 1)}
	stream.ctx, stream.cancel = context.WithCancelCause(s.ctx)
	s.streams[id] = stream
	return stream
}

func (s *Session) open(method string, first []byte) *Stream {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastID++
	stream := s.add(s.lastID)
	stream.credit -= len(first) + overhead
	s.enqueue(kindOpen, stream.id, []byte(method))
	s.enqueue(kindMessage, stream.id, first)
	return stream
}

// deliver handles a frame for this stream. The caller holds the session's mutex.
func (st *Stream) deliver(kind byte, payload []byte) error {
	switch {
	case kind == kindMessage && st.unread < window:
		st.inbox = append(st.inbox, payload)
		st.unread = st.unread + len(payload) + overhead
		signal(st.readable)
	case kind == kindCredit && len(payload) == 4:
		st.credit = min(st.credit+int(binary.BigEndian.Uint32(payload)), window)
		signal(st.writable)
	case kind == kindEnd:
		st.ended = decodeError(payload)
		delete(st.s.streams, st.id)
		st.cancel(st.ended)
	default:
		return fmt.Errorf("%w: more than a stream's window, or a malformed credit", ErrProtocol)
	}
	return nil
}

// guestCodes are the error codes that a guest may return. Any other could mislead the node; for example, the node
// retries a request after the code for a stale owner.
var guestCodes = []sandbox.Code{
	sandbox.Invalid,
	sandbox.NotFound,
	sandbox.LimitReached,
	sandbox.FileNotFound,
	sandbox.FileExists,
	sandbox.IsDirectory,
	sandbox.NotDirectory,
	sandbox.NotEmpty,
	sandbox.InvalidPath,
	sandbox.OutsideWorkspace,
	sandbox.SymlinkLoop,
	sandbox.DiskFull,
	sandbox.QuotaExceeded,
	sandbox.PortClosed,
	sandbox.ProcessExited,
	sandbox.CannotSave,
}

func decodeError(payload []byte) error {
	if len(payload) == 0 {
		return io.EOF
	}
	var e sandbox.Error
	decoding.Unmarshal(payload, &e) // if it is malformed, it is one more unknown code
	for _, code := range guestCodes {
		if e.Code == code {
			return code.Errorf("%.5000s", e.Detail)
		}
	}
	return sandbox.GuestFailed.Errorf("in the sandbox: %.1000s", e.Detail)
}

// Context ends when either end has closed the stream.
func (st *Stream) Context() context.Context { return st.ctx }

func encode(v any) ([]byte, error) {
	data, err := encoding.Marshal(v)
	if len(data) > MaxMessage {
		err = sandbox.TooLarge.Errorf("a message of %d bytes is too large for a guest's channel", len(data))
	}
	return data, err
}

// Send sends a message, and waits while the other end has a full window unread. Once the other end has closed the
// stream, Send fails with that end's error or with io.EOF.
func (st *Stream) Send(v any) error {
	data, err := encode(v)
	for err == nil {
		if err = context.Cause(st.ctx); err != nil {
			break
		}
		st.s.mu.Lock()
		ready := st.credit > 0
		if ready {
			st.credit -= len(data) + overhead
			st.s.enqueue(kindMessage, st.id, data)
		}
		st.s.mu.Unlock()
		if ready {
			break
		}
		select {
		case <-st.writable:
		case <-st.ctx.Done():
		}
	}
	return err
}

// Receive decodes the next message into v. After the last message, it fails as Send does.
func (st *Stream) Receive(v any) error {
	for {
		over := context.Cause(st.ctx)
		if data, ok := st.next(); ok {
			if err := decoding.Unmarshal(data, v); err != nil {
				err = fmt.Errorf("%w: %.200s", ErrProtocol, err)
				st.s.end(err)
				return err
			}
			return nil
		}
		if over != nil {
			return over
		}
		select {
		case <-st.readable:
		case <-st.ctx.Done():
		}
	}
}

func (st *Stream) next() ([]byte, bool) {
	st.s.mu.Lock()
	defer st.s.mu.Unlock()
	if len(st.inbox) == 0 {
		return nil, false
	}
	data := st.inbox[0]
	st.inbox[0], st.inbox = nil, st.inbox[1:]
	st.read += len(data) + overhead
	if st.read >= window/4 && st.ended == nil {
		st.s.enqueue(kindCredit, st.id, binary.BigEndian.AppendUint32(nil, uint32(st.read)))
		st.unread -= st.read
		st.read = 0
	}
	return data, true
}

// Close ends the stream. The other end receives what was sent, and then err, or io.EOF if err is nil.
func (st *Stream) Close(err error) {
	var payload []byte
	if err != nil {
		public, ok := errors.AsType[*sandbox.Error](err)
		if !ok {
			public = &sandbox.Error{Detail: err.Error()}
		}
		payload, _ = encode(public)
	} else {
		err = io.ErrClosedPipe
	}
	st.s.mu.Lock()
	defer st.s.mu.Unlock()
	st.cancel(err)
	if st.s.streams[st.id] == st {
		delete(st.s.streams, st.id)
		st.s.enqueue(kindEnd, st.id, payload)
	}
}

package mesh

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/sandbar-edge/sandbar/internal/codec"
)

// maxFrame is above the largest message: a page of a directory, or every token.
const maxFrame = 512 << 20

const (
	codeHungUp quic.StreamErrorCode = iota
	codeNoService
)

// A Stream carries messages, or plain bytes as a net.Conn. A message is a 4-byte length followed by that many bytes of
// CBOR. The first message names the service. One goroutine may read while another writes.
type Stream struct {
	// Peer is the ID of the node at the other end.
	Peer string

	q      *quic.Stream
	in     *bufio.Reader
	unsent []byte
	// opened is set only on the side that opened the stream, and Close calls it.
	opened func()
	silent func() bool
	closed sync.Once
}

func newStream(q *quic.Stream, peer string) *Stream {
	return &Stream{Peer: peer, q: q, in: bufio.NewReaderSize(q, 1024)}
}

func appendFrame(to []byte, message any) ([]byte, error) {
	data, err := codec.Marshal(message)
	return append(binary.BigEndian.AppendUint32(to, uint32(len(data))), data...), err
}

// Queue holds a message until the next Send, so that both messages share a packet.
func (s *Stream) Queue(message any) (err error) {
	s.unsent, err = appendFrame(s.unsent, message)
	return err
}

// Send sends a message.
func (s *Stream) Send(message any) error {
	if err := s.Queue(message); err != nil {
		return err
	}
	_, err := s.Write(nil)
	return err
}

// Receive waits for a message.
func (s *Stream) Receive(message any) error { return explain(readFrame(s.in, message)) }

func readFrame(r io.Reader, message any) error {
	var length [4]byte
	if _, err := io.ReadFull(r, length[:]); err != nil {
		return err
	}
	size := binary.BigEndian.Uint32(length[:])
	if size > maxFrame {
		return fmt.Errorf("a message of %d bytes is over the limit of %d", size, maxFrame)
	}
	// Beyond this size, memory is allocated only as bytes arrive, so a false length costs little.
	const trusted = 2 << 20
	data := make([]byte, min(size, trusted))
	_, err := io.ReadFull(r, data)
	if err == nil && size > trusted {
		var rest []byte
		rest, err = io.ReadAll(io.LimitReader(r, int64(size-trusted)))
		data = append(data, rest...)
	}
	if err == io.EOF || err == nil && len(data) < int(size) {
		return io.ErrUnexpectedEOF
	}
	if err != nil {
		return err
	}
	return codec.Unmarshal(data, message)
}

func explain(err error) error {
	if reset, ok := errors.AsType[*quic.StreamError](err); ok && reset.Remote && reset.ErrorCode == codeNoService {
		return fmt.Errorf("%w: it is starting or stopping", ErrUnsent)
	}
	return err
}

func (s *Stream) Read(p []byte) (int, error) { return s.in.Read(p) }

func (s *Stream) Write(p []byte) (int, error) {
	out := p
	if s.unsent != nil {
		out = append(s.unsent, p...)
		s.unsent = nil
	}
	if _, err := s.q.Write(out); err != nil {
		return 0, explain(err)
	}
	return len(p), nil
}

// Context ends when either end hangs up.
func (s *Stream) Context() context.Context { return s.q.Context() }

// Silent reports whether the peer has stopped answering keep-alives. Only the side that opened the stream may call it.
func (s *Stream) Silent() bool { return s.silent() }

// Close ends the stream. If the serving side closes, what it has written is still delivered. If the side that opened
// the stream closes, both directions are cut at once.
func (s *Stream) Close() error {
	s.closed.Do(func() {
		if s.opened != nil {
			s.abort(codeHungUp)
			s.opened()
		} else {
			s.q.Close()
			s.q.CancelRead(codeHungUp)
		}
	})
	return nil
}

func (s *Stream) abort(code quic.StreamErrorCode) {
	s.q.CancelWrite(code)
	s.q.CancelRead(code)
}

func (s *Stream) SetDeadline(t time.Time) error      { return s.q.SetDeadline(t) }
func (s *Stream) SetReadDeadline(t time.Time) error  { return s.q.SetReadDeadline(t) }
func (s *Stream) SetWriteDeadline(t time.Time) error { return s.q.SetWriteDeadline(t) }
func (s *Stream) LocalAddr() net.Addr                { return Addr("") }
func (s *Stream) RemoteAddr() net.Addr               { return Addr(s.Peer) }

// An Addr is a node's ID, where a library wants a net.Addr.
type Addr string

func (Addr) Network() string  { return "mesh" }
func (a Addr) String() string { return string(a) }

// Hand passes a stream to a library that takes connections from a channel. It returns once the library or the peer has
// closed the stream.
func Hand(ctx context.Context, s *Stream, to chan<- net.Conn) {
	select {
	case to <- s:
		<-ctx.Done()
	case <-ctx.Done():
	}
}

// Dial is like Open, for a library that expects a net.Conn and a timeout.
func (m *Mesh) Dial(
	ctx context.Context,
	to string,
	lane Lane,
	service string,
	timeout time.Duration,
) (net.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer time.AfterFunc(timeout, cancel).Stop()
	s, err := m.Open(ctx, to, lane, service)
	if err != nil {
		cancel()
		return nil, err
	}
	opened := s.opened
	s.opened = func() {
		opened()
		cancel()
	}
	return s, nil
}

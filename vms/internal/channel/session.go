// Package channel is the RPC protocol between a node and a guest agent.
//
// A Session multiplexes streams over one connection. Only the node opens a stream, by naming a Method; protocol.go
// lists them all. Both ends then exchange CBOR messages until either closes the stream. Every message and every
// stream's backlog is bounded, because the node distrusts the guest.
//
// Before a snapshot, the node parks the session. Both ends then stop writing, so the snapshot cuts no frame in two, and
// the same connection can carry a new session afterwards.
//
// A sleeping sandbox keeps the agent that it was started with, so the node must keep speaking to older agents. Never
// change the name of a method or of a field.
//
// The package does not use yamux or net/rpc, because they import net, and the guest's binary must be static.
package channel

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"
)

// A frame has a header with its kind, its stream's ID and its payload's length, followed by the payload.
const headerSize = 1 + 4 + 4

const (
	kindOpen    = iota + 1 // the payload names a method
	kindMessage            // CBOR
	kindEnd                // the stream is over; with a payload, because of that error
	kindCredit             // four bytes: how much more the sender of this frame will take
	kindPark
)

const (
	// MaxMessage has room for the largest command, and for a batch with one block of a file.
	MaxMessage = 1 << 20
	// A stream may send while fewer than window bytes are unread. Each message costs its length plus overhead, so that
	// empty messages are bounded too.
	window   = 1 << 20
	overhead = 256
)

var (
	// ErrParked ends a session whose connection can carry another.
	ErrParked = errors.New("the channel was parked")
	// ErrProtocol is part of the error of a session whose other end broke the protocol.
	ErrProtocol = errors.New("garbage on the channel")
)

// A Session multiplexes a connection until that fails or is parked.
type Session struct {
	conn     io.ReadWriter
	handlers Handlers
	ctx      context.Context
	end      context.CancelCauseFunc
	wake     chan struct{}

	mu      sync.Mutex
	streams map[uint32]*Stream
	lastID  uint32
	queue   []byte // frames to write; the streams' windows bound it
	parking bool   // nothing more may be queued
}

// New returns a session, which does nothing until Run. The guest passes its handlers, and the node passes nil.
func New(conn io.ReadWriter, handlers Handlers) *Session {
	s := &Session{conn: conn, handlers: handlers, wake: make(chan struct{}, 1), streams: map[uint32]*Stream{}}
	s.ctx, s.end = context.WithCancelCause(context.Background())
	return s
}

// Context ends when the session does, and its cause says why.
func (s *Session) Context() context.Context { return s.ctx }

// Run reads and writes the connection until the session ends, and returns the reason. Unless the reason is ErrParked,
// the caller closes the connection.
func (s *Session) Run() error {
	written := make(chan struct{})
	go func() {
		defer close(written)
		if err := s.write(); err != nil {
			s.end(err)
		}
	}()
	err := s.read()
	if err == io.EOF { // to a stream's reader, io.EOF would mean a normal end
		err = io.ErrUnexpectedEOF
	} else if err == ErrParked && s.handlers != nil {
		s.post(kindPark, 0, nil)
		<-written
	}
	s.end(err)
	return context.Cause(s.ctx)
}

// Park ends the session at both ends. Neither end writes again until the node starts a new session.
func (s *Session) Park(ctx context.Context) error {
	s.post(kindPark, 0, nil)
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-s.ctx.Done():
	}
	if err := context.Cause(s.ctx); err != ErrParked {
		return err
	}
	return nil
}

func (s *Session) post(kind byte, id uint32, payload []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.enqueue(kind, id, payload)
}

func (s *Session) enqueue(kind byte, id uint32, payload []byte) {
	if s.parking || s.ctx.Err() != nil {
		return
	}
	s.parking = kind == kindPark
	s.queue = binary.BigEndian.AppendUint32(append(s.queue, kind), id)
	s.queue = append(binary.BigEndian.AppendUint32(s.queue, uint32(len(payload))), payload...)
	signal(s.wake)
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// maxQueue is far more than the windows of the streams that a node has open, so only an
// end that grants credit and does not read can reach it.
const maxQueue = 256 << 20

func (s *Session) write() error {
	for {
		select {
		case <-s.ctx.Done():
			return nil
		case <-s.wake:
		}
		s.mu.Lock()
		frames := s.queue
		last := s.parking
		s.queue = nil
		s.mu.Unlock()
		if len(frames) == 0 {
			continue
		}
		if _, err := s.conn.Write(frames); err != nil || last {
			return err
		}
	}
}

func (s *Session) read() error {
	in := bufio.NewReaderSize(s.conn, 32<<10)
	for header := make([]byte, headerSize); ; {
		if _, err := io.ReadFull(in, header); err != nil {
			return err
		}
		kind := header[0]
		id := binary.BigEndian.Uint32(header[1:])
		size := binary.BigEndian.Uint32(header[5:])
		if kind < kindOpen || kind > kindPark || size > MaxMessage {
			return fmt.Errorf("%w: a frame of kind %d and %d bytes", ErrProtocol, kind, size)
		}
		payload := make([]byte, size)
		if _, err := io.ReadFull(in, payload); err != nil {
			return err
		}
		if err := s.dispatch(kind, id, payload); err != nil {
			return err
		}
	}
}

func (s *Session) dispatch(kind byte, id uint32, payload []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	stream := s.streams[id]
	switch {
	case len(s.queue) > maxQueue:
		return fmt.Errorf("%w: it asks for more and reads nothing", ErrProtocol)
	case kind == kindPark && (s.parking || s.handlers != nil):
		return ErrParked
	case kind == kindOpen && s.handlers != nil && stream == nil:
		go s.handlers.serve(string(payload), s.add(id))
	case kind == kindOpen || kind == kindPark || s.handlers == nil && id > s.lastID:
		return fmt.Errorf("%w: a frame that was not asked for", ErrProtocol)
	case stream != nil: // otherwise this end has already closed the stream
		return stream.deliver(kind, payload)
	}
	return nil
}

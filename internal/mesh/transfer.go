package mesh

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"slices"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A Transfer is a service that takes a message and a stream of bytes, and answers with a stream of bytes. The handler
// must finish reading before it starts to write. The bytes travel in messages, and an empty message marks their end, so
// a broken stream is never mistaken for a complete stream.
type Transfer[In any] struct{ Name string }

// Serve answers the transfer's calls. A caller on another node gets a *sandbox.Error unchanged, and a generic error in
// place of any other.
func (t Transfer[In]) Serve(m *Mesh, do func(ctx context.Context, in In, r io.Reader, w io.Writer) error) {
	m.Handle(t.Name, func(ctx context.Context, s *Stream) {
		var in In
		if s.Receive(&in) != nil {
			return
		}
		p := &byteFrames{s: s}
		w := bufio.NewWriterSize(p, bytesPerFrame)
		err := do(ctx, in, p, w)
		io.Copy(io.Discard, p)
		w.Flush()
		s.Queue([]byte{})
		s.Send(m.Public(ctx, t.Name, err))
	})
	m.mu.Lock()
	defer m.mu.Unlock()
	m.direct[t.Name] = do
}

// Call sends in and the bytes of r to a node, which may be this node, and copies the answer to w. Both r and w may be
// nil.
func (t Transfer[In]) Call(ctx context.Context, m *Mesh, to string, in In, r io.Reader, w io.Writer) error {
	r = cmp.Or[io.Reader](r, bytes.NewReader(nil))
	w = cmp.Or(w, io.Discard)
	if to == m.cfg.Self.ID {
		m.mu.Lock()
		do := m.direct[t.Name].(func(context.Context, In, io.Reader, io.Writer) error)
		m.mu.Unlock()
		return do(ctx, in, r, w)
	}
	s, err := m.Open(ctx, to, Repair, t.Name)
	if err != nil {
		return err
	}
	defer s.Close()
	p := &byteFrames{s: s}
	var refusal *sandbox.Error
	if err = s.Queue(in); err == nil {
		_, err = io.Copy(p, r)
	}
	if err == nil {
		err = s.Send([]byte{})
	}
	if err == nil {
		_, err = io.Copy(w, p)
	}
	if err == nil {
		err = s.Receive(&refusal)
	}
	if err != nil || refusal == nil {
		return errors.Join(err, context.Cause(ctx))
	}
	return refusal
}

const bytesPerFrame = 256 << 10

// byteFrames reads or writes a Transfer's bytes as a sequence of messages.
type byteFrames struct {
	s     *Stream
	rest  []byte
	ended bool
}

func (p *byteFrames) Write(data []byte) (n int, err error) {
	for frame := range slices.Chunk(data, bytesPerFrame) {
		if err := p.s.Send(frame); err != nil {
			return n, err
		}
		n += len(frame)
	}
	return n, nil
}

func (p *byteFrames) Read(into []byte) (int, error) {
	if len(p.rest) == 0 && !p.ended {
		if err := p.s.Receive(&p.rest); err != nil {
			return 0, errors.Join(io.ErrUnexpectedEOF, err)
		}
		p.ended = len(p.rest) == 0
	}
	if p.ended {
		return 0, io.EOF
	}
	n := copy(into, p.rest)
	p.rest = p.rest[n:]
	return n, nil
}

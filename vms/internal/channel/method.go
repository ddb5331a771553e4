package channel

import (
	"context"
	"fmt"
	"io"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// Handlers are a guest's methods, by name.
type Handlers map[string]func(*Stream) error

func (h Handlers) serve(method string, stream *Stream) {
	if handle := h[method]; handle != nil {
		stream.Close(handle(stream))
	} else {
		stream.Close(fmt.Errorf("its agent is older than this node, and has no method %q; restart the sandbox", method))
	}
}

// A Method names a kind of stream whose first message is an In. Most methods are answered with a single Out.
type Method[In, Out any] string

// Open starts a stream and sends in. The caller closes the stream, or the end of ctx does.
func (m Method[In, Out]) Open(ctx context.Context, s *Session, in In) (*Stream, error) {
	data, err := encode(in)
	if err != nil {
		return nil, err
	}
	stream := s.open(string(m), data)
	stop := context.AfterFunc(ctx, func() { stream.Close(context.Cause(ctx)) })
	context.AfterFunc(stream.ctx, func() { stop() })
	return stream, nil
}

// Call sends in and waits for the single answer.
func (m Method[In, Out]) Call(ctx context.Context, s *Session, in In) (out Out, _ error) {
	stream, err := m.Open(ctx, s, in)
	if err != nil {
		return out, err
	}
	defer stream.Close(nil)
	return out, UnexpectedEnd(stream.Receive(&out))
}

// UnexpectedEnd turns io.EOF into an error that is fit for users. Use it where another message was due.
func UnexpectedEnd(err error) error {
	if err == io.EOF {
		return sandbox.GuestFailed.Errorf("the sandbox's agent stopped in mid-answer")
	}
	return err
}

// Handle registers a handler that gets the whole stream. The stream is closed with the handler's error.
func (m Method[In, Out]) Handle(h Handlers, handle func(In, *Stream) error) {
	h[string(m)] = func(stream *Stream) error {
		var in In
		if err := stream.Receive(&in); err != nil {
			return err
		}
		return handle(in, stream)
	}
}

// Answer registers the handler for Call.
func (m Method[In, Out]) Answer(h Handlers, answer func(context.Context, In) (Out, error)) {
	m.Handle(h, func(in In, stream *Stream) error {
		out, err := answer(stream.ctx, in)
		if err != nil {
			return err
		}
		return stream.Send(out)
	})
}

// SendDiff sends files in batches of entries and blocks. An empty batch marks the end.
func SendDiff(stream *Stream, diff sandbox.Diff) error {
	var batch []sandbox.DiffPart
	var held []byte
	size := 0
	err := diff(func(p sandbox.DiffPart) error {
		size += 64 + len(p.Data)
		if p.Entry != nil {
			size += len(p.Entry.Path) + len(p.Entry.Target)
		}
		// The other end may refuse a large file, so the entry for such a file is sent before its content is read.
		if size < sandbox.BlockSize && (p.Entry == nil || p.Entry.Size < 64*sandbox.BlockSize) {
			held = append(held, p.Data...)
			p.Data = held[len(held)-len(p.Data):]
			batch = append(batch, p)
			return nil
		}
		err := stream.Send(append(batch, p))
		batch = batch[:0]
		held = held[:0]
		size = 0
		return err
	})
	if err == nil && len(batch) > 0 {
		err = stream.Send(batch)
	}
	if err != nil {
		return err
	}
	return stream.Send(batch[:0])
}

// ReceiveDiff is the other end of SendDiff.
func ReceiveDiff(stream *Stream) sandbox.Diff {
	return func(take func(sandbox.DiffPart) error) error {
		for {
			var batch []sandbox.DiffPart
			if err := stream.Receive(&batch); err != nil || len(batch) == 0 {
				return UnexpectedEnd(err)
			}
			for _, p := range batch {
				if err := take(p); err != nil {
					return err
				}
			}
		}
	}
}

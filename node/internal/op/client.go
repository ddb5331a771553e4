package op

import (
	"context"
	"io"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A Target is a sandbox, and the way to reach it.
type Target struct {
	// Via is usually a pipeline.Client, which fills in the namespace and the actor.
	Via Doer
	Envelope
}

// At returns the target for the sandbox with a name.
func At(via Doer, name string) Target {
	return Target{Via: via, Envelope: Envelope{Key: sandbox.Key{Name: name}}}
}

// OnlyExisting returns a target whose requests never create the sandbox.
func (t Target) OnlyExisting() Target {
	t.Existing = true
	return t
}

// WithIdempotencyKey returns a target whose requests carry a key.
func (t Target) WithIdempotencyKey(key string) Target {
	t.IdempotencyKey = key
	return t
}

// Streams are the caller's ends of an operation's streams. Each is optional. An error from one ends the operation.
type Streams[Out any] struct {
	// Body is the content of an upload. With Duplex it goes on while events come back, and must be an io.Closer.
	Body   io.Reader
	Duplex bool

	// Started is called once a stream has been accepted.
	Started func() error
	// Output takes what code prints, as it comes. Without Output, that text is part of the answer.
	Output func(sandbox.Output) error
	// Data takes the content of a file or a connection.
	Data io.Writer
	// Binding takes code's calls of bindings.
	Binding func(sandbox.Call) error
	// Answer takes each output as it comes.
	Answer func(Out) error
}

// Call carries out an operation that has no streams, and returns its output.
func (o Typed[In, Out]) Call(ctx context.Context, to Target, in In) (Out, error) {
	return o.Stream(ctx, to, in, Streams[Out]{})
}

// Do carries out an operation whose output is not wanted.
func (o Typed[In, Out]) Do(ctx context.Context, to Target, in In) error {
	_, err := o.Call(ctx, to, in)
	return err
}

// Upload carries out an operation that takes a body, and returns its output.
func (o Typed[In, Out]) Upload(ctx context.Context, to Target, in In, body io.Reader) (Out, error) {
	return o.Stream(ctx, to, in, Streams[Out]{Body: body})
}

// Stream carries out an operation. It returns the last output, even together with an error.
func (o Typed[In, Out]) Stream(ctx context.Context, to Target, in In, streams Streams[Out]) (Out, error) {
	r := Request{Op: o.Operation, Input: &in, Envelope: to.Envelope}
	r.Stream = streams.Output != nil
	r.Duplex = streams.Duplex
	var last Out
	err := to.Via.Do(ctx, r, streams.Body, func(e Event) error {
		if e.Answer != nil {
			last = e.Answer.(Out)
		}
		return streams.deliver(e)
	})
	return last, err
}

func (s *Streams[Out]) deliver(e Event) error {
	if e.Started && s.Started != nil {
		if err := s.Started(); err != nil {
			return err
		}
	}
	switch {
	case e.Answer != nil && s.Answer != nil:
		return s.Answer(e.Answer.(Out))
	case e.Output != nil && s.Output != nil:
		return s.Output(*e.Output)
	case e.Binding != nil && s.Binding != nil:
		return s.Binding(*e.Binding)
	case len(e.Data) > 0 && s.Data != nil:
		_, err := s.Data.Write(e.Data)
		return err
	}
	return nil
}

// A WriterFunc is a function that serves as an io.Writer, such as Streams.Data.
type WriterFunc func([]byte) error

func (write WriterFunc) Write(p []byte) (int, error) {
	if err := write(p); err != nil {
		return 0, err
	}
	return len(p), nil
}

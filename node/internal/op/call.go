package op

import (
	"io"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A Call is one request as its handler sees it. Its methods send events to the caller, one at a time. If one of them
// fails, the caller has left, and the handler should return that error.
type Call[In, Out any] struct {
	In In
	Envelope
	// Body is the content of an upload, or nil.
	Body io.Reader
	// FollowUp carries out further operations on this node, each with its own validation, rate limit and audit event.
	// It does not check scopes again. A terminal's REPL submits its statements through FollowUp.
	FollowUp Doer

	emit Emit
}

// Answer sends the operation's output.
func (c *Call[In, Out]) Answer(out Out) error { return c.emit(Event{Answer: out}) }

// AnswerOrFail returns err if that is set, and otherwise sends the output.
func (c *Call[In, Out]) AnswerOrFail(out Out, err error) error {
	if err != nil {
		return err
	}
	return c.Answer(out)
}

// Start tells the caller that its stream has been accepted.
func (c *Call[In, Out]) Start() error { return c.emit(Event{Started: true}) }

// StartWith is Start with an output. Unlike Answer, it does not keep the request from being sent to another owner.
func (c *Call[In, Out]) StartWith(out Out) error { return c.emit(Event{Started: true, Answer: out}) }

// Print sends text that code has printed.
func (c *Call[In, Out]) Print(output sandbox.Output) error { return c.emit(Event{Output: &output}) }

// CallBinding asks the caller to answer code's call of a binding.
func (c *Call[In, Out]) CallBinding(call sandbox.Call) error { return c.emit(Event{Binding: &call}) }

// Write sends the content of a file or a connection.
func (c *Call[In, Out]) Write(p []byte) (int, error) { return len(p), c.emit(Event{Data: p}) }

package idempotency

import (
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// answerOverhead is about how much memory an answer or a rich output takes beside its text.
const answerOverhead = 512

// An answer holds all the output in its Result or its Exited, whether or not that output was streamed.
type answer struct {
	Result *sandbox.Result     `json:"result,omitempty"`
	Exited *sandbox.ExecResult `json:"exited,omitempty"`
	Err    *sandbox.Error      `json:"err,omitempty"`
	// Unstarted says that the request never started, so its key is free again.
	Unstarted bool `json:"unstarted,omitempty"`
}

// answerOf returns a copy of a request's answer, together with the output that was streamed before.
func answerOf(finished op.Finished, streamed *sandbox.Capture) answer {
	a := answer{Result: finished.Result, Exited: finished.Exited}.clone()
	stdout, stderr, truncated := a.output()
	*stdout += streamed.Stdout.String()
	*stderr += streamed.Stderr.String()
	*truncated = *truncated || streamed.Truncated
	return a
}

func (a answer) clone() answer {
	if a.Result != nil {
		a.Result = new(*a.Result)
	} else {
		a.Exited = new(*a.Exited)
	}
	return a
}

// output points to the fields that a Result and an Exited have in common.
func (a answer) output() (stdout, stderr *string, truncated *bool) {
	if a.Result != nil {
		return &a.Result.Stdout, &a.Result.Stderr, &a.Result.Truncated
	}
	return &a.Exited.Stdout, &a.Exited.Stderr, &a.Exited.Truncated
}

// size estimates the bytes of memory that the answer holds.
func (a answer) size() int {
	if r := a.Exited; r != nil {
		return answerOverhead + len(r.Stdout) + len(r.Stderr) + len(r.Reason)
	}
	r := a.Result
	if r == nil {
		return answerOverhead
	}
	size := answerOverhead + len(r.Result) + len(r.Stdout) + len(r.Stderr) + len(r.Text)
	if r.Error != nil {
		size += len(r.Error.Message) + len(r.Error.Stack)
	}
	if r.Compile != nil {
		size += len(r.Compile.Stdout) + len(r.Compile.Stderr)
	}
	for _, output := range r.Outputs {
		size += answerOverhead + len(output.MimeType) + len(output.Data) + len(output.Text)
	}
	return size
}

// replay emits the answer again. With stream, the output comes first, in events of its own.
func (a answer) replay(stream bool, emit op.Emit) error {
	if a.Err != nil {
		return a.Err
	}
	a = a.clone()
	var events []op.Event
	if stream {
		stdout, stderr, _ := a.output()
		if *stdout != "" {
			events = append(events, op.Event{Output: &sandbox.Output{Data: []byte(*stdout)}})
		}
		if *stderr != "" {
			events = append(events, op.Event{Output: &sandbox.Output{Stderr: true, Data: []byte(*stderr)}})
		}
		*stdout = ""
		*stderr = ""
	}
	events = append(events, op.Event{Answer: op.Finished{Result: a.Result, Exited: a.Exited}})
	for _, e := range events {
		if err := emit(e); err != nil {
			return err
		}
	}
	return nil
}

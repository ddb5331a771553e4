package rest

import (
	"context"
	"errors"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// This file has the two kinds of handler for routes with the option GivesOutputThen.

// RunToEnd answers with the result of a run or a command. If the client asks for events, the output comes first.
func RunToEnd[In any](operation op.Typed[In, op.Finished], to op.Target, in In) (*Streamed, error) {
	return Stream(func(ctx context.Context, x *Exchange) error {
		if !x.WantsEvents() {
			answer := func(f op.Finished) error { return x.SendJSON(resultOf(f)) }
			_, err := operation.Stream(ctx, to, in, op.Streams[op.Finished]{Answer: answer})
			return err
		}
		return x.SendEvents(func(events *Events) error {
			_, err := operation.Stream(ctx, to, in, op.Streams[op.Finished]{
				Started: events.Start,
				Output:  events.Print,
				Answer:  func(f op.Finished) error { return events.Send("result", resultOf(f)) },
			})
			return err
		})
	})
}

func resultOf(f op.Finished) any {
	if f.Exited != nil {
		return f.Exited
	}
	return f.Result
}

// Progress is how a long job reports to its caller.
type Progress struct {
	// Started says that the job has been accepted. It must come before any Print.
	Started func() error
	Print   func(sandbox.Output) error
}

// logTail is how much of a job's log is added to its problem, if the client has not asked for events.
const logTail = 8 << 10

// RunJob answers with the result of a job that has a log, such as a build.
func RunJob[T any](job func(context.Context, Progress) (T, error)) (*Streamed, error) {
	return Stream(func(ctx context.Context, x *Exchange) error {
		if x.WantsEvents() {
			return x.SendEvents(func(events *Events) error {
				result, err := job(ctx, Progress{events.Start, events.Print})
				if err != nil {
					return err
				}
				return events.Send("result", result)
			})
		}
		var tail []byte
		keepTail := func(output sandbox.Output) error {
			tail = append(tail, output.Data...)
			tail = tail[max(len(tail)-logTail, 0):]
			return nil
		}
		result, err := job(ctx, Progress{func() error { return nil }, keepTail})
		if public, ok := errors.AsType[*sandbox.Error](err); ok && len(tail) > 0 {
			return public.Code.Errorf("%s. The log ends:\n%s", public.Detail, strings.ToValidUTF8(string(tail), ""))
		}
		if err != nil {
			return err
		}
		return x.SendJSON(result)
	})
}

package worker

import (
	"bytes"
	"context"
	"encoding/json"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates/internal/engine"
	"github.com/sandbar-edge/sandbar/isolates/internal/wire"
)

// maxTaskBytes bounds what a run's tasks hold outside its isolate.
const maxTaskBytes = 128 << 20

// tasks tracks a run's asynchronous calls to the node. Only the run's goroutine uses it.
type tasks struct {
	cancels map[uint64]context.CancelFunc
	held    int
	done    chan taskResult
	// body is the body of the answer that is being delivered to the code.
	body []byte
}

// A taskResult is a task's answer, in the form that the runtime's tasks.js takes.
type taskResult struct {
	Task   uint64          `json:"task"`
	Head   json.RawMessage `json:"head,omitempty"`
	Error  *sandbox.Error  `json:"error,omitempty"`
	Length int             `json:"length"`

	body []byte
	held int
}

type taskRequest struct {
	Task    uint64
	Request json.RawMessage
}

func (r *run) beginTask(b taskRequest, body []byte) (engine.Reply, error) {
	t := &r.tasks
	if t.cancels == nil {
		t.cancels = map[uint64]context.CancelFunc{}
		t.done = make(chan taskResult, wire.MaxTasks)
	}
	size := len(b.Request) + len(body)
	if len(body) > sandbox.MaxCallBytes || len(b.Request) > 1<<20 {
		return engine.Reply{}, sandbox.TooLarge.Errorf(
			"a call's arguments take up to %d MiB as JSON, and a request's URL and headers 1 MiB",
			sandbox.MaxCallBytes>>20,
		)
	}
	if len(t.cancels) == wire.MaxTasks || t.held+size > maxTaskBytes || t.cancels[b.Task] != nil {
		return engine.Reply{}, sandbox.LimitReached.Errorf(
			"too many calls, or too large ones, are in progress; await some first",
		)
	}
	ctx, cancel := context.WithCancel(r.ctx)
	t.cancels[b.Task] = cancel
	t.held += size
	body = bytes.Clone(body)
	go func(done chan<- taskResult) {
		answer, err := r.call.Back(ctx, wire.Out, wire.Message{Header: b.Request, Body: body})
		s := taskResult{Task: b.Task, Head: answer.Header, Length: len(answer.Body), body: answer.Body, held: size}
		if err != nil {
			s = taskResult{Task: b.Task, Error: sandbox.Public(err), held: size}
		}
		done <- s
	}(t.done)
	return engine.Reply{}, nil
}

func (r *run) cancelTask(task uint64) (engine.Reply, error) {
	if cancel := r.tasks.cancels[task]; cancel != nil {
		cancel()
	}
	return engine.Reply{}, nil
}

// settle delivers a task's answer to the code.
func (r *run) settle(s taskResult) ([]byte, error) {
	t := &r.tasks
	r.cancelTask(s.Task)
	delete(t.cancels, s.Task)
	t.held -= s.held
	t.body = s.body
	defer func() { t.body = nil }()
	return r.turn(r.isolate, "settle", wire.With(s, nil).Header)
}

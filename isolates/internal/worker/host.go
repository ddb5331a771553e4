package worker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates/internal/engine"
	"github.com/sandbar-edge/sandbar/isolates/internal/typescript"
	"github.com/sandbar-edge/sandbar/isolates/internal/wire"
)

// Call serves the runtime's calls. Tenant code can make them too.
func (r *run) Call(op string, args, body []byte) (engine.Reply, error) {
	reply, err := r.serve(op, args, body)
	if err == nil {
		return reply, nil
	}
	if r.ctx.Err() != nil && !r.job.Run.Python() { // so that the code cannot catch this and go on
		r.isolate.Stop()
	}
	if !errors.As(err, new(*sandbox.Error)) {
		err = sandbox.Invalid.Errorf("%s: %v", op, err)
	}
	return reply, errors.New(string(wire.With(sandbox.Public(err), nil).Header))
}

func (r *run) serve(op string, args, body []byte) (engine.Reply, error) {
	switch op {
	case "stdout", "stderr":
		r.out.write(op == "stderr", body)
		return engine.Reply{}, nil
	case "file":
		if err := context.Cause(r.fileCtx); err != nil {
			return engine.Reply{}, err
		}
		answer, err := r.call.Back(r.fileCtx, wire.File, wire.Message{Header: args, Body: body})
		if len(answer.Header) == 0 {
			return engine.Reply{Data: answer.Body, Binary: true}, err
		}
		return engine.Reply{Data: answer.Header}, err
	case "begin":
		return decoded(args, func(b taskRequest) (engine.Reply, error) { return r.beginTask(b, body) })
	case "interrupted", "sleep", "out":
		return r.wait(op, args, body)
	case "cancel":
		return decoded(args, r.cancelTask)
	case "answer":
		return engine.Reply{Data: r.tasks.body, Binary: true}, nil
	case "typescript":
		return decoded(args, func(source wire.Source) (engine.Reply, error) {
			stripped, err := r.strip(source, string(body))
			return engine.Reply{Data: wire.With(stripped, nil).Header}, err
		})
	case "exit":
		return decoded(args, func(status int) (engine.Reply, error) {
			end := &runEnd{}
			if status != 0 {
				end.RunError = &sandbox.RunError{
					Code:    sandbox.RunException,
					Name:    "Exit",
					Message: fmt.Sprintf("the code called process.exit(%d)", status),
				}
			}
			r.stop(end)
			return engine.Reply{}, end
		})
	case "memory":
		heap, offHeap := r.isolate.Memory()
		return text(fmt.Sprintf("[%d,%d]", heap, offHeap))
	}
	return compute(op, args, body)
}

func text(s string) (engine.Reply, error) { return engine.Reply{Data: []byte(s)}, nil }

func decoded[T any](args []byte, use func(T) (engine.Reply, error)) (engine.Reply, error) {
	var value T
	if err := json.Unmarshal(args, &value); err != nil {
		return engine.Reply{}, err
	}
	return use(value)
}

// esbuild recurses as deeply as its input nests, and Go cannot survive a stack
// overflow. Up to this size the stack stays within Go's limit.
const maxLocalTypeScript = 32 << 10

func (r *run) strip(source wire.Source, code string) (result typescript.Result, err error) {
	if len(code) > maxLocalTypeScript {
		answer, err := r.call.Back(r.ctx, wire.TypeScript, wire.With(source, []byte(code)))
		if err != nil {
			return result, err
		}
		return result, json.Unmarshal(answer.Header, &result)
	}
	done := make(chan typescript.Result, 1)
	go func() { done <- typescript.Strip(source.Path, code) }()
	select {
	case result = <-done:
		return result, nil
	case <-r.ctx.Done():
		r.leaked = true
		return result, context.Cause(r.ctx)
	}
}

func (r *run) stripCell(code string) (typescript.Result, error) {
	// esbuild would read a cell that is one object literal as a block.
	if trimmed := strings.TrimSpace(code); strings.HasPrefix(trimmed, "{") && strings.HasSuffix(trimmed, "}") {
		if result, err := r.strip(wire.Source{}, "("+code+")"); err != nil || result.Failure == nil {
			return result, err
		}
	}
	result, err := r.strip(wire.Source{}, code)
	if f := result.Failure; f != nil {
		end := failure(sandbox.RunSyntax, "%.1000s", f.Message)
		end.Stack = fmt.Sprintf("SyntaxError: %s\n    at cell.ts:%d:%d", end.Message, f.Line, f.Column)
		return result, end
	}
	return result, err
}

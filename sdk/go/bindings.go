//lint:file-ignore SA1019 nhooyr.io/websocket marks all of itself deprecated, for a new import path.

package sandbar

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"

	"nhooyr.io/websocket"
)

// A Binding answers a run's call. Calls that the code does not await in turn come at once. ctx ends with the run.
type Binding func(ctx context.Context, args []json.RawMessage) (any, error)

// Bind hands a run a function, as env.db(…) for the name "db", or as env.db.query(…) for "db.query".
func Bind(name string, function Binding) Option { return func(j *job) { j.functions[name] = function } }

// A runMessage is one from the node.
type runMessage struct {
	Type, Binding, Method string
	ID                    uint64
	Args                  []json.RawMessage
	Result                json.RawMessage
	Error                 *Error
}

func (j *job) overSocket(ctx context.Context) (follow func() ([]byte, error), _ error) {
	run, err := json.Marshal(j.json)
	if err != nil {
		return nil, ErrInvalidRequest.errorf("%v", err)
	}
	if j.key != "" {
		return nil, ErrInvalidRequest.errorf(
			"a run that calls your functions ends with its connection, so it cannot have an IdempotencyKey",
		)
	}
	socket, err := connect(ctx, j.link, request{method: "GET", path: j.path, creates: true, confirm: true})
	return func() ([]byte, error) { return j.converse(ctx, socket, run) }, err
}

func (j *job) converse(ctx context.Context, socket *websocket.Conn, run []byte) ([]byte, error) {
	var calls sync.WaitGroup
	ctx, cancel := context.WithCancel(ctx)
	defer calls.Wait()
	defer cancel()
	defer socket.CloseNow()
	socket.Write(ctx, websocket.MessageText, run) // if that fails, so does the read
	for {
		var m runMessage
		_, text, err := socket.Read(ctx)
		if err != nil {
			return nil, broken{err, true}
		}
		err = json.Unmarshal(text, &m)
		switch {
		case err != nil:
		case m.Type == "result":
			return m.Result, nil
		case m.Error != nil:
			err = m.Error
		case m.Type == "call":
			calls.Add(1)
			go func() {
				defer calls.Done()
				socket.Write(ctx, websocket.MessageText, j.answer(ctx, m))
			}()
		default:
			err = j.print(m.Type, text)
		}
		if err != nil {
			return nil, err
		}
	}
}

// answer turns a panic into an error, since the code chooses the arguments, and no caller could recover from it.
func (j *job) answer(ctx context.Context, m runMessage) (text []byte) {
	name := strings.TrimSuffix(m.Binding+"."+m.Method, ".")
	err := fmt.Errorf("%s is not a function", name)
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("%s panicked: %v", name, value)
		}
		if err != nil {
			text, _ = json.Marshal(map[string]any{"id": m.ID, "error": err.Error()})
		}
	}()
	if function := j.functions[name]; function != nil {
		var result any
		if result, err = function(ctx, m.Args); err == nil {
			text, err = json.Marshal(map[string]any{"id": m.ID, "result": result})
		}
	}
	return text
}

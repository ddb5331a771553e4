//lint:file-ignore SA1019 nhooyr.io/websocket marks all of itself deprecated, for a new import path.

package sandbar

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"

	"nhooyr.io/websocket"

	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

// A Binding is a function of yours that a run's code can call. If the code starts several calls before it awaits
// them, the calls run concurrently. The context ends with the run.
type Binding func(ctx context.Context, args []json.RawMessage) (any, error)

// Bind gives a run a function. The code calls it as env.db(…) for the name "db", or as env.db.query(…) for "db.query".
func Bind(name string, function Binding) Option { return func(j *job) { j.functions[name] = function } }

// A runMessage is what the node sends over a run's WebSocket: output, a call of a binding, the result or an error.
type runMessage struct {
	Type, Binding, Method string
	ID                    uint64
	Args                  []json.RawMessage
	Result                json.RawMessage
	Error                 *Error
}

func (j *job) startOverSocket(ctx context.Context, upgrade httpapi.Request, run any) (readFunc, error) {
	encoded, err := json.Marshal(run)
	if err != nil {
		return nil, ErrInvalidRequest.errorf("%v", err)
	}
	if j.idempotencyKey != "" {
		return nil, ErrInvalidRequest.errorf(
			"a run that calls your functions ends with its connection, so it cannot have an IdempotencyKey",
		)
	}
	socket, err := openSocket(ctx, j.sender, request{Request: upgrade, createsSandbox: true, checkExists: true})
	if err != nil {
		return nil, err
	}
	return func() ([]byte, error) { return j.serveSocket(ctx, socket, encoded) }, nil
}

// serveSocket sends the run, answers the code's calls, delivers its output, and returns the JSON of its result.
func (j *job) serveSocket(ctx context.Context, socket *websocket.Conn, run []byte) ([]byte, error) {
	var calls sync.WaitGroup
	ctx, cancel := context.WithCancel(ctx)
	defer calls.Wait()
	defer cancel()
	defer socket.CloseNow()
	socket.Write(ctx, websocket.MessageText, run) // If this write fails, the read below fails too.
	for {
		var m runMessage
		_, text, err := socket.Read(ctx)
		if err != nil {
			return nil, connectionError{cause: err, sent: true}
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
				socket.Write(ctx, websocket.MessageText, j.callBinding(ctx, m))
			}()
		default:
			err = j.deliver(m.Type, text)
		}
		if err != nil {
			return nil, err
		}
	}
}

// callBinding calls one of the caller's functions, and returns the reply for the node. It turns a panic into an error,
// because untrusted code chooses the arguments, and the caller could not recover from a panic in this goroutine.
func (j *job) callBinding(ctx context.Context, m runMessage) (text []byte) {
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

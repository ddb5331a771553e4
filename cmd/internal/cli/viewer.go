//lint:file-ignore SA1019 nhooyr.io/websocket marks all of itself deprecated, for a new import path.

package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"nhooyr.io/websocket"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

// pingInterval is how often the viewer pings the node, to find a connection that died while a laptop slept.
const pingInterval = 10 * time.Second

// A viewer connects this process's terminal to a session.
type viewer struct {
	node        httpapi.Node
	sandboxName string
	query       httpapi.AttachTerminalQuery
	watches     bool
	detachKeys  string

	typed chan []byte
	// at is the position up to which output has been shown. It is nil until the first connection is ready.
	at *sandbox.Position
	// busy counts the frames that are being sent or shown. Either can delay the answer to a ping.
	busy atomic.Int32
	// lost is set from when a connection breaks until the next connection is made.
	lost atomic.Bool
}

// view shows the session, and reconnects whenever it can. It returns how the session ended, or else why the viewer
// stopped.
func (v *viewer) view(ctx context.Context) (*sandbox.Ending, error) {
	ctx, detach := context.WithCancelCause(ctx)
	defer detach(nil)
	// The queue holds a long paste, so that a detach key after the paste is still read.
	v.typed = make(chan []byte, 256)
	go v.readKeys(detach)
	for pause := time.Duration(0); ; {
		ending, connected, err := v.connect(ctx)
		v.lost.Store(true)
		switch {
		case ending != nil:
			return ending, nil
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case v.at == nil || isFinalRefusal(err):
			return nil, err
		case connected:
			pause = 0
		case pause == time.Second: // The message spoils the screen, so a stale ID asks for the whole screen again.
			fmt.Fprint(os.Stderr, "\r\nsandbar: the connection was lost; trying again\r\n")
			v.at.ID = "stale"
		}
		pause = min(pause+250*time.Millisecond, 3*time.Second)
		sandbox.Pause(ctx, pause)
	}
}

// transientCodes are the problems after which another connection may succeed.
var transientCodes = []sandbox.Code{
	sandbox.Unavailable, sandbox.Interrupted, sandbox.StaleOwner,
	sandbox.Overloaded, sandbox.OutcomeUnknown, sandbox.Internal,
}

// isFinalRefusal reports whether there is no point in connecting again.
func isFinalRefusal(err error) bool {
	problem, ok := errors.AsType[*httpapi.Problem](err)
	return ok && !slices.Contains(transientCodes, sandbox.Code(problem.Code))
}

func (v *viewer) readKeys(detach context.CancelCauseFunc) {
	for buffer := make([]byte, 32<<10); ; {
		n, err := os.Stdin.Read(buffer)
		if bytes.ContainsAny(buffer[:n], v.detachKeys) {
			detach(errDetached)
			return
		}
		if err != nil {
			return
		}
		if !v.watches {
			v.queue(bytes.Clone(buffer[:n]))
		}
	}
}

// queue waits for room for keys. During an outage it drops them instead, so that the detach key is still read.
func (v *viewer) queue(keys []byte) {
	for len(v.typed) == cap(v.typed) {
		if v.lost.Load() {
			return
		}
		time.Sleep(5 * time.Millisecond)
	}
	v.typed <- keys
}

func (v *viewer) connect(ctx context.Context) (_ *sandbox.Ending, connected bool, _ error) {
	query := v.query
	size := window()
	query.Cols = size.Cols
	query.Rows = size.Rows
	from := cmp.Or(v.at, &sandbox.Position{ID: "none"}) // No output has this ID, so the node sends the whole screen.
	query.ID = from.ID
	query.Cursor = fmt.Sprint(from.Cursor)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	socket, err := v.node.Dial(ctx, httpapi.AttachTerminal(v.sandboxName, query))
	if err != nil {
		return nil, false, err
	}
	defer socket.CloseNow()
	v.lost.Store(false)
	go v.send(ctx, socket)
	var refusal error
	for at := v.at; ; {
		kind, data, err := socket.Read(ctx)
		var m struct {
			Type, ID, Message string
			Cursor            int64
			Problem           string
			sandbox.Ending
		}
		status := websocket.CloseStatus(err)
		if status >= 0 && status != websocket.StatusTryAgainLater && refusal != nil {
			return nil, true, refusal
		}
		if err != nil {
			return nil, true, err
		}
		if kind == websocket.MessageText {
			json.Unmarshal(data, &m) // A message that cannot be decoded has no type, and is ignored.
		} else {
			v.busy.Add(1)
			_, err = os.Stdout.Write(data)
			v.busy.Add(-1)
			if err != nil {
				return nil, true, &httpapi.Problem{Code: string(sandbox.Invalid), Detail: err.Error()}
			}
			v.at = at
		}
		switch m.Type {
		case "chunk", "ready":
			if m.ID == "" && at != nil {
				m.ID = at.ID
			}
			at = (&sandbox.Position{ID: m.ID, Cursor: m.Cursor})
			if m.Type == "ready" {
				v.at = at
			}
		case "error":
			refusal = &httpapi.Problem{Code: m.Problem, Detail: m.Message}
		case "exit":
			return &m.Ending, true, nil
		}
	}
}

func (v *viewer) send(ctx context.Context, socket *websocket.Conn) {
	resized := resizes(ctx)
	var lastPaste atomic.Int64
	go sandbox.Every(ctx, pingInterval, func() {
		limit, cancel := context.WithTimeout(ctx, pingInterval)
		defer cancel()
		// A node does not read a ping until the program has read what was typed before the ping. So a missing answer
		// counts only if nothing was pasted in the last minute.
		if began := time.Now(); v.busy.Load() == 0 && socket.Ping(limit) != nil && v.busy.Load() == 0 &&
			lastPaste.Load() < began.Add(-time.Minute).Unix() {
			socket.CloseNow()
		}
	})
	for {
		select {
		case data := <-v.typed:
			v.busy.Add(1)
			if len(data) >= 1024 {
				lastPaste.Store(time.Now().Unix())
			}
			socket.Write(ctx, websocket.MessageBinary, data) // If this write fails, the next read fails too.
			v.busy.Add(-1)
		case <-resized:
			size := window()
			socket.Write(
				ctx,
				websocket.MessageText,
				fmt.Appendf(nil, `{"type":"resize","cols":%d,"rows":%d}`, size.Cols, size.Rows),
			)
		case <-ctx.Done():
			return
		}
	}
}

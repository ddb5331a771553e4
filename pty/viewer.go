//lint:file-ignore SA1019 nhooyr.io/websocket marks all of itself deprecated, for a new import path.

package pty

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"sync"
	"time"

	"nhooyr.io/websocket"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/pty/internal/feed"
)

const (
	// pingAfter is well under the idle limits of common proxies.
	pingAfter = 20 * time.Second
	// closeTimeout is how long a viewer has to receive the reason why its connection ends.
	closeTimeout = time.Second
	// maxInput is how much of a paste goes to the session at a time.
	maxInput = 64 << 10
	maxText  = 1 << 10
)

// A Mirror is a node's copy of a session's latest output, which all its viewers there read.
type Mirror struct{ feed feed.Feed }

// Add appends a frame that Set.Follow has sent.
func (m *Mirror) Add(frame sandbox.Frame) { m.feed.Add(frame) }

// A Viewer is one connection to a session.
type Viewer struct {
	Mirror *Mirror
	// First has the frames to start with. Frames fetches output that the mirror lacks. Both come from Set.Frames.
	First  []sandbox.Frame
	Frames func(context.Context, *sandbox.Position) ([]sandbox.Frame, error)
	// Type sends the session input, which may be empty, and the viewer's window. It is nil for a viewer that only
	// watches.
	Type   func(context.Context, []byte, sandbox.Window) error
	Window sandbox.Window
	// Chunks says to announce each binary frame, and Sizes each change of the session's window.
	Chunks, Sizes bool

	socket *websocket.Conn
	// writing keeps a binary frame directly after the text frame that announces it.
	writing      sync.Mutex
	shown        sandbox.Frame // the last frame sent, without its data
	pingInterval time.Duration // pingAfter, except in tests
	end          context.CancelCauseFunc
}

// A message is a text frame, in either direction.
type message struct {
	Type string `json:"type"`
	sandbox.Window
	ID         string `json:"id,omitempty"`
	Cursor     *int64 `json:"cursor,omitempty"`
	ByteLength int    `json:"byteLength,omitempty"`
	Screen     bool   `json:"screen,omitempty"`
	*sandbox.Ending
	Message string       `json:"message,omitempty"`
	Problem sandbox.Code `json:"problem,omitempty"`
}

func failure(err error) message {
	public := sandbox.Public(err)
	return message{Type: "error", Message: public.Detail, Problem: public.Code}
}

// Serve speaks the protocol until the session, the connection or ctx ends, and closes the connection.
func (v *Viewer) Serve(ctx context.Context, socket *websocket.Conn) {
	socket.SetReadLimit(-1)
	defer socket.CloseNow()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	v.socket = socket
	v.pingInterval = cmp.Or(v.pingInterval, pingAfter)
	v.end = cancel
	// Reads and writes get no context, because its end would close the connection before the reason could be sent.
	defer context.AfterFunc(ctx, func() { time.AfterFunc(closeTimeout, func() { socket.CloseNow() }) })()
	go func() { cancel(v.listen(ctx)) }()

	err := v.send(ctx, v.First, true)
	v.First = nil
	if err == nil {
		err = v.follow(ctx)
	}
	if public, ok := errors.AsType[*sandbox.Error](err); ok {
		v.write(failure(public), nil)
		socket.Close(closeStatus(public.Code), "")
	} else if err == nil {
		v.write(message{Type: "exit", Ending: v.shown.Ending}, nil)
		socket.Close(websocket.StatusNormalClosure, "")
	}
}

func closeStatus(code sandbox.Code) websocket.StatusCode {
	if code == sandbox.Unauthorized || code == sandbox.Forbidden || code == sandbox.SandboxNotFound {
		return websocket.StatusPolicyViolation
	}
	return websocket.StatusTryAgainLater
}

// write sends a text message and then binary data. It skips either one that is empty.
func (v *Viewer) write(m message, data []byte) (err error) {
	v.writing.Lock()
	defer v.writing.Unlock()
	if m.Type != "" {
		text, _ := json.Marshal(m) // which is text and numbers
		err = v.socket.Write(context.Background(), websocket.MessageText, text)
	}
	if err == nil && len(data) > 0 {
		err = v.socket.Write(context.Background(), websocket.MessageBinary, data)
	}
	return err
}

func (v *Viewer) send(ctx context.Context, frames []sandbox.Frame, thenReady bool) (err error) {
	for _, frame := range frames {
		err = context.Cause(ctx)
		if err == nil && v.Sizes && frame.Window != v.shown.Window {
			err = v.write(message{Type: "resize", Window: frame.Window}, nil)
		}
		var announcement message
		if v.Chunks && len(frame.Data) > 0 {
			announcement = message{Type: "chunk", Cursor: &frame.Cursor, ByteLength: len(frame.Data)}
			if frame.Screen {
				announcement.Screen = true
				announcement.ID = frame.ID
			}
		}
		if err == nil {
			err = v.write(announcement, frame.Data)
		}
		v.shown, v.shown.Data = frame, nil
		if err != nil {
			return err
		}
	}
	if thenReady {
		return v.write(message{Type: "ready", ID: v.shown.ID, Cursor: &v.shown.Cursor, Window: v.shown.Window}, nil)
	}
	return nil
}

// follow sends new output as it arrives. It returns nil when the session has ended.
func (v *Viewer) follow(ctx context.Context) (err error) {
	pingInterval := time.NewTimer(v.pingInterval)
	defer pingInterval.Stop()
	for err == nil && v.shown.Ending == nil {
		at := v.shown.Position
		frame, kept, changed := v.Mirror.feed.After(at)
		frames := []sandbox.Frame{frame}
		switch {
		case kept && (len(frame.Data) > 0 || frame.Window != v.shown.Window || frame.Ending != nil):
		case kept || frame.ID == "" || frame.ID == at.ID && frame.Cursor < at.Cursor: // the mirror has nothing newer
			frames = nil
		default:
			frames, err = v.Frames(ctx, &at)
			if len(frames) == 1 && frames[0].Ending == nil {
				frames = nil
			}
		}
		if err != nil || frames != nil {
			err = cmp.Or(err, v.send(ctx, frames, false))
			pingInterval.Reset(v.pingInterval)
			continue
		}
		select {
		case <-changed:
		case <-pingInterval.C:
			go v.ping(ctx)
			pingInterval.Reset(v.pingInterval)
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	return err
}

// ping keeps proxies from closing an idle connection, and does not need an answer. If the viewer has gone, TCP notices
// and fails the next ping. That works even while listen is blocked on a program that reads no input.
func (v *Viewer) ping(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), pingAfter)
	defer cancel()
	if err := v.socket.Ping(ctx); err != nil && !errors.Is(err, context.DeadlineExceeded) {
		v.end(err)
	}
}

// listen handles the viewer's messages. It answers a bad message with an error, and keeps the connection open.
func (v *Viewer) listen(ctx context.Context) error {
	for {
		kind, content, err := v.socket.Reader(context.Background())
		if err != nil {
			return err
		}
		if kind == websocket.MessageText {
			err = v.handleText(ctx, content)
		} else {
			err = v.handleInput(ctx, content)
		}
		if err != nil {
			if _, broken := io.Copy(io.Discard, content); broken != nil || ctx.Err() != nil {
				return broken
			}
			v.write(failure(err), nil)
		}
	}
}

func (v *Viewer) handleInput(ctx context.Context, content io.Reader) error {
	if v.Type == nil {
		return sandbox.Forbidden.Errorf("this connection only watches")
	}
	for {
		data, err := io.ReadAll(io.LimitReader(content, maxInput))
		if err == nil && len(data) > 0 {
			err = v.Type(ctx, data, v.Window)
		}
		if err != nil || len(data) < maxInput {
			return err
		}
	}
}

func (v *Viewer) handleText(ctx context.Context, content io.Reader) error {
	text, err := io.ReadAll(io.LimitReader(content, maxText))
	if err != nil || len(text) == maxText {
		return sandbox.TooLarge.Errorf("a text frame takes less than %d bytes; send input in binary frames", maxText)
	}
	window, err := parseResize(text)
	if err != nil || v.Type == nil { // the window of a viewer that only watches is ignored
		return err
	}
	v.Window = window
	return v.Type(ctx, nil, window)
}

func parseResize(text []byte) (sandbox.Window, error) {
	var m struct {
		Type string
		sandbox.Window
	}
	if err := json.Unmarshal(text, &m); err != nil || m.Type != "resize" {
		return sandbox.Window{}, sandbox.Invalid.Errorf(
			`a text frame must be like {"type":"resize","cols":80,"rows":24}; send input in binary frames`,
		)
	}
	return m.Window, m.Window.Check()
}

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
	// farewell is how long a viewer has to take the reason for its end.
	farewell = time.Second
	// maxInput is how much of a paste goes to the session at a time.
	maxInput = 64 << 10
	maxText  = 1 << 10
)

// A Mirror is a node's copy of a session's latest output, which all its viewers there read.
type Mirror struct{ feed feed.Feed }

// Add takes what a Desk's Follow sends.
func (m *Mirror) Add(frame sandbox.Frame) { m.feed.Add(frame) }

// A Viewer is one connection to a session.
type Viewer struct {
	Mirror *Mirror
	// First is what it starts with, and Frames gives what the mirror lacks. Both are a Desk's Frames.
	First  []sandbox.Frame
	Frames func(context.Context, *sandbox.Position) ([]sandbox.Frame, error)
	// Type gives the session input, which may be empty, and the viewer's window. A watcher has none.
	Type   func(context.Context, []byte, sandbox.Window) error
	Window sandbox.Window
	// Chunks says to announce each binary frame, and Sizes each change of the session's window.
	Chunks, Sizes bool

	socket *websocket.Conn
	// writing keeps a frame behind its announcement.
	writing sync.Mutex
	shown   sandbox.Frame // without its data
	pulse   time.Duration // pingAfter, but in tests
	end     context.CancelCauseFunc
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
	v.pulse = cmp.Or(v.pulse, pingAfter)
	v.end = cancel
	// No read or write has a context, since its end would close the connection without a word.
	defer context.AfterFunc(ctx, func() { time.AfterFunc(farewell, func() { socket.CloseNow() }) })()
	go func() { cancel(v.listen(ctx)) }()

	err := v.send(ctx, v.First, true)
	v.First = nil
	if err == nil {
		err = v.follow(ctx)
	}
	if public, ok := errors.AsType[*sandbox.Error](err); ok {
		v.say(failure(public), nil)
		socket.Close(closeStatus(public.Code), "")
	} else if err == nil {
		v.say(message{Type: "exit", Ending: v.shown.Ending}, nil)
		socket.Close(websocket.StatusNormalClosure, "")
	}
}

func closeStatus(code sandbox.Code) websocket.StatusCode {
	if code == sandbox.Unauthorized || code == sandbox.Forbidden || code == sandbox.SandboxNotFound {
		return websocket.StatusPolicyViolation
	}
	return websocket.StatusTryAgainLater
}

// say sends a message, unless it is empty, and then data, unless that is.
func (v *Viewer) say(m message, data []byte) (err error) {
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
			err = v.say(message{Type: "resize", Window: frame.Window}, nil)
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
			err = v.say(announcement, frame.Data)
		}
		v.shown, v.shown.Data = frame, nil
		if err != nil {
			return err
		}
	}
	if thenReady {
		return v.say(message{Type: "ready", ID: v.shown.ID, Cursor: &v.shown.Cursor, Window: v.shown.Window}, nil)
	}
	return nil
}

// follow returns nil at the end of the session.
func (v *Viewer) follow(ctx context.Context) (err error) {
	pulse := time.NewTimer(v.pulse)
	defer pulse.Stop()
	for err == nil && v.shown.Ending == nil {
		at := v.shown.Position
		frame, kept, changed := v.Mirror.feed.After(at)
		frames := []sandbox.Frame{frame}
		switch {
		case kept && (len(frame.Data) > 0 || frame.Window != v.shown.Window || frame.Ending != nil):
		case kept || frame.ID == "" || frame.ID == at.ID && frame.Cursor < at.Cursor: // the mirror is no further on
			frames = nil
		default:
			frames, err = v.Frames(ctx, &at)
			if len(frames) == 1 && frames[0].Ending == nil {
				frames = nil
			}
		}
		if err != nil || frames != nil {
			err = cmp.Or(err, v.send(ctx, frames, false))
			pulse.Reset(v.pulse)
			continue
		}
		select {
		case <-changed:
		case <-pulse.C:
			go v.ping(ctx)
			pulse.Reset(v.pulse)
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	return err
}

// ping keeps proxies from closing an idle connection. It needs no answer: TCP finds a viewer that
// has gone, and fails the next, even while a program that takes no input keeps listen from reading.
func (v *Viewer) ping(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), pingAfter)
	defer cancel()
	if err := v.socket.Ping(ctx); err != nil && !errors.Is(err, context.DeadlineExceeded) {
		v.end(err)
	}
}

// listen answers each mistake with an error, and goes on.
func (v *Viewer) listen(ctx context.Context) error {
	for {
		kind, content, err := v.socket.Reader(context.Background())
		if err != nil {
			return err
		}
		if kind == websocket.MessageText {
			err = v.obey(ctx, content)
		} else {
			err = v.take(ctx, content)
		}
		if err != nil {
			if _, broken := io.Copy(io.Discard, content); broken != nil || ctx.Err() != nil {
				return broken
			}
			v.say(failure(err), nil)
		}
	}
}

func (v *Viewer) take(ctx context.Context, content io.Reader) error {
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

func (v *Viewer) obey(ctx context.Context, content io.Reader) error {
	text, err := io.ReadAll(io.LimitReader(content, maxText))
	if err != nil || len(text) == maxText {
		return sandbox.TooLarge.Errorf("a text frame takes less than %d bytes; send input in binary frames", maxText)
	}
	window, err := parseResize(text)
	if err != nil || v.Type == nil { // a watcher's size counts for nothing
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

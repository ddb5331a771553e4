//lint:file-ignore SA1019 nhooyr.io/websocket marks all of itself deprecated, for a new import path.

package sandbar

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/url"
	"sync"

	"nhooyr.io/websocket"
)

// A Terminal is a connection to a session, which lasts until it is closed or its context ends.
// Reading gives the screen and then the output, and io.EOF once the program has exited. If the
// connection breaks, reading goes on at the same byte; keys that were on their way may be lost.
type Terminal struct {
	ctx     context.Context
	stop    context.CancelFunc
	place   *place
	watches bool
	output  *io.PipeReader

	mu       sync.Mutex
	query    url.Values
	socket   *websocket.Conn
	exitCode *int
}

// Terminal attaches to a session, which is main if that is empty, and first starts it unless it is running.
func (s *Sandbox) Terminal(ctx context.Context, session string, start TerminalRequest) (*Terminal, error) {
	query := url.Values{"session": {cmp.Or(session, "main")}}
	if err := do(
		ctx,
		s.place,
		request{method: "PUT", path: "/terminals/" + url.PathEscape(query.Get("session")), json: start, creates: true},
	); err != nil {
		return nil, err
	}
	for key, value := range map[string]string{"shell": start.Shell, "cols": fmt.Sprint(start.Cols),
		"rows": fmt.Sprint(start.Rows)} {
		if value != "" && value != "0" {
			query.Set(key, value)
		}
	}
	return s.attach(ctx, query)
}

// WatchTerminal attaches to a session, such as activity, and cannot type.
func (s *Sandbox) WatchTerminal(ctx context.Context, session string) (*Terminal, error) {
	return s.attach(ctx, url.Values{"session": {session}, "mode": {"watch"}})
}

// CreateTicket makes one, with which a page attaches to one session.
func (s *Sandbox) CreateTicket(ctx context.Context, want TicketRequest) (*Ticket, error) {
	return call[Ticket](ctx, s.place, request{method: "POST", path: "/tickets", json: want, safe: true})
}

func (s *Sandbox) attach(ctx context.Context, query url.Values) (*Terminal, error) {
	output, sink := io.Pipe()
	t := &Terminal{place: s.place, watches: query.Has("mode"), query: query, output: output}
	t.ctx, t.stop = context.WithCancel(ctx)
	t.set("id", "none", "cursor", 0) // no output has this ID, so the screen comes first
	if _, err := t.connect(); err != nil {
		t.stop()
		return nil, err
	}
	context.AfterFunc(t.ctx, func() { sink.CloseWithError(context.Cause(t.ctx)) })
	go func() {
		defer t.stop()
		sink.CloseWithError(resuming(t.ctx, t.place, func(moved func()) error { return t.follow(sink, moved) }))
	}()
	return t, nil
}

// set changes the query of the next connection, and returns the present one.
func (t *Terminal) set(pairs ...any) *websocket.Conn {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := 0; i < len(pairs); i += 2 {
		t.query.Set(pairs[i].(string), fmt.Sprint(pairs[i+1]))
	}
	return t.socket
}

func (t *Terminal) connect() (*websocket.Conn, error) {
	t.mu.Lock()
	r := request{method: "GET", path: "/terminal", query: t.query}.with("existing", "true")
	socket := t.socket // with makes a copy
	t.mu.Unlock()
	if socket != nil {
		return socket, nil
	}
	socket, err := connect(t.ctx, t.place, r)
	t.use(socket, nil)
	return socket, err
}

func (t *Terminal) use(socket *websocket.Conn, exitCode *int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.socket = socket
	t.exitCode = exitCode
}

func (t *Terminal) follow(sink io.Writer, moved func()) error {
	socket, err := t.connect()
	if err != nil {
		return err
	}
	var m struct {
		Type, ID, Message string
		Problem           Code
		Cursor            int64
		Code              *int
	}
	defer func() {
		socket.CloseNow()
		t.use(nil, m.Code)
	}()
	for m.ID = t.id(); err == nil && m.Code == nil; {
		kind, frame, failure := socket.Read(t.ctx)
		if failure != nil {
			return broken{failure, true}
		}
		if kind == websocket.MessageText {
			err = json.Unmarshal(frame, &m)
		} else {
			_, err = sink.Write(frame)
		}
		if kind == websocket.MessageBinary || m.Type == "ready" {
			moved()
			t.set("id", m.ID, "cursor", m.Cursor)
		} else if m.Problem == ErrUnauthorized || m.Problem == ErrSandboxNotFound { // any other is about one message
			err = m.Problem.errorf("%s", m.Message)
		}
	}
	return err
}

func (t *Terminal) id() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.query.Get("id")
}

func (t *Terminal) Read(p []byte) (int, error) { return t.output.Read(p) }

// Write types.
func (t *Terminal) Write(keys []byte) (int, error) {
	if t.watches {
		return 0, ErrForbidden.errorf("this connection only watches")
	}
	if socket := t.set(); socket == nil || socket.Write(t.ctx, websocket.MessageBinary, keys) != nil {
		return 0, ErrUnavailable.errorf("the terminal is not connected, so nothing was typed")
	}
	return len(keys), nil
}

// Resize sets the session's size, for later connections too.
func (t *Terminal) Resize(cols, rows int) {
	if socket := t.set("cols", cols, "rows", rows); socket != nil {
		// if that fails, so does a read
		socket.Write(
			t.ctx,
			websocket.MessageText,
			fmt.Appendf(nil, `{"type":"resize","cols":%d,"rows":%d}`, cols, rows),
		)
	}
}

// ExitCode is the program's, once reading has come to io.EOF, and until then -1.
func (t *Terminal) ExitCode() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return *cmp.Or(t.exitCode, &running)
}

var running = -1

// Close leaves the session running, with all that was typed.
func (t *Terminal) Close() error {
	defer t.stop()
	if socket := t.set(); socket != nil {
		socket.Close(websocket.StatusNormalClosure, "") // which waits until the node has read this far
	}
	return nil
}

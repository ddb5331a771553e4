//lint:file-ignore SA1019 nhooyr.io/websocket marks all of itself deprecated, for a new import path.

package sandbar

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"sync"

	"nhooyr.io/websocket"

	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

// A Terminal is a connection to a terminal session. It lasts until it is closed or its context ends.
//
// Reading gives the current screen, then the output that follows, and io.EOF once the program has exited. If the
// connection breaks, reading continues at the same byte, but keystrokes that were on their way may be lost.
type Terminal struct {
	ctx       context.Context
	stop      context.CancelFunc
	sandbox   *sandboxSender
	watchOnly bool
	output    *io.PipeReader

	mu sync.Mutex
	// query is for the next connection. It has the latest size, and the position at which the output continues.
	query httpapi.AttachTerminalQuery
	// socket is nil between connections.
	socket   *websocket.Conn
	exitCode *int
}

// Terminal attaches to a session, or to "main" if session is empty. It first starts the session if that is not running.
func (s *Sandbox) Terminal(ctx context.Context, session string, start TerminalRequest) (*Terminal, error) {
	session = cmp.Or(session, "main")
	r := httpapi.StartTerminal(s.Name(), session, start)
	if err := do(ctx, s.sender, request{Request: r, createsSandbox: true}); err != nil {
		return nil, err
	}
	query := httpapi.AttachTerminalQuery{Session: session, Shell: start.Shell, Cols: start.Cols, Rows: start.Rows}
	return s.attach(ctx, query)
}

// WatchTerminal attaches to a session, such as "activity", with a connection that cannot type.
func (s *Sandbox) WatchTerminal(ctx context.Context, session string) (*Terminal, error) {
	return s.attach(ctx, httpapi.AttachTerminalQuery{Session: session, Mode: "watch"})
}

// CreateTicket makes a credential with which a web page can attach to one session.
func (s *Sandbox) CreateTicket(ctx context.Context, want TicketRequest) (*Ticket, error) {
	return call[Ticket](ctx, s.sender, request{Request: httpapi.CreateTicket(s.Name(), want), repeatable: true})
}

func (s *Sandbox) attach(ctx context.Context, query httpapi.AttachTerminalQuery) (*Terminal, error) {
	output, sink := io.Pipe()
	t := &Terminal{sandbox: s.sender, watchOnly: query.Mode == "watch", query: query, output: output}
	t.ctx, t.stop = context.WithCancel(ctx)
	t.setPosition("none", 0) // No output has this ID, so the node starts by drawing the whole screen.
	if _, err := t.connect(); err != nil {
		t.stop()
		return nil, err
	}
	context.AfterFunc(t.ctx, func() { sink.CloseWithError(context.Cause(t.ctx)) })
	go func() {
		defer t.stop()
		err := resuming(t.ctx, t.sandbox, func(progressed func()) error { return t.copyOutput(sink, progressed) })
		sink.CloseWithError(err)
	}()
	return t, nil
}

// state returns the current connection, which may be nil, and the query for the next connection.
func (t *Terminal) state() (*websocket.Conn, httpapi.AttachTerminalQuery) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.socket, t.query
}

// setPosition records where the next connection continues: at the byte cursor of the output with the given ID.
func (t *Terminal) setPosition(id string, cursor int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.query.ID = id
	t.query.Cursor = strconv.FormatInt(cursor, 10)
}

func (t *Terminal) setConnection(socket *websocket.Conn, exitCode *int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.socket = socket
	t.exitCode = exitCode
}

// connect returns the current connection, and makes a new one if there is none.
func (t *Terminal) connect() (*websocket.Conn, error) {
	socket, query := t.state()
	if socket != nil {
		return socket, nil
	}
	r := httpapi.AttachTerminal(t.sandbox.name, query).Existing()
	socket, err := openSocket(t.ctx, t.sandbox, request{Request: r})
	t.setConnection(socket, nil)
	return socket, err
}

// A terminalMessage is a text frame from the node. A "chunk" message gives the position after the next binary frame.
type terminalMessage struct {
	Type, ID, Message string
	Problem           Code
	Cursor            int64
	// Code is set in the "exit" message.
	Code *int
}

// copyOutput copies the output of one connection to sink, until the program exits or the connection breaks.
func (t *Terminal) copyOutput(sink io.Writer, progressed func()) error {
	socket, err := t.connect()
	if err != nil {
		return err
	}
	// Every message is decoded into the same value, because a message leaves out an ID that has not changed.
	_, query := t.state()
	m := terminalMessage{ID: query.ID}
	defer func() {
		socket.CloseNow()
		t.setConnection(nil, m.Code)
	}()
	for m.Code == nil {
		kind, frame, err := socket.Read(t.ctx)
		if err != nil {
			return connectionError{cause: err, sent: true}
		}
		if kind == websocket.MessageText {
			err = json.Unmarshal(frame, &m)
		} else {
			_, err = sink.Write(frame)
		}
		switch {
		case err != nil:
			return err
		case kind == websocket.MessageBinary || m.Type == "ready":
			progressed()
			t.setPosition(m.ID, m.Cursor)
		case m.Problem == ErrUnauthorized || m.Problem == ErrSandboxNotFound:
			// Only these two problems end the connection. Any other is about a single message.
			return m.Problem.errorf("%s", m.Message)
		}
	}
	return nil
}

func (t *Terminal) Read(p []byte) (int, error) { return t.output.Read(p) }

// Write types keys into the session.
func (t *Terminal) Write(keys []byte) (int, error) {
	if t.watchOnly {
		return 0, ErrForbidden.errorf("this connection only watches")
	}
	if socket, _ := t.state(); socket == nil || socket.Write(t.ctx, websocket.MessageBinary, keys) != nil {
		return 0, ErrUnavailable.errorf("the terminal is not connected, so nothing was typed")
	}
	return len(keys), nil
}

// Resize sets the session's size. The size also holds after a reconnection.
func (t *Terminal) Resize(cols, rows int) {
	t.mu.Lock()
	t.query.Cols = cols
	t.query.Rows = rows
	socket := t.socket
	t.mu.Unlock()
	if socket != nil {
		message := fmt.Appendf(nil, `{"type":"resize","cols":%d,"rows":%d}`, cols, rows)
		socket.Write(t.ctx, websocket.MessageText, message) // If this write fails, the next read fails too.
	}
}

// ExitCode returns the program's exit code once reading has reached io.EOF. Until then it returns -1.
func (t *Terminal) ExitCode() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.exitCode == nil {
		return -1
	}
	return *t.exitCode
}

// Close detaches, and leaves the session running. It waits until the node has read all that was typed.
func (t *Terminal) Close() error {
	defer t.stop()
	if socket, _ := t.state(); socket != nil {
		socket.Close(websocket.StatusNormalClosure, "")
	}
	return nil
}

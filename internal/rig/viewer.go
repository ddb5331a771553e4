//lint:file-ignore SA1019 nhooyr.io/websocket marks all of itself deprecated, for a new import path.

package rig

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"nhooyr.io/websocket"
)

// A Viewer is attached to a terminal. It reads only while a test waits for something.
type Viewer struct {
	t      testing.TB
	socket *websocket.Conn
	// Output collects the binary frames that have been read, and Messages collects the text frames.
	Output   []byte
	Messages []Reply
	Ready    Reply

	matched, told int
}

// TryAttach attaches to a path such as "S/a/terminal". Headers alternate between name and value. If the node refuses,
// the Viewer is nil, and the Reply says why.
func (a API) TryAttach(path string, headers ...string) (*Viewer, Reply) {
	a.T.Helper()
	header := http.Header{"Authorization": {"Bearer " + a.Token}}
	for i := 0; i < len(headers); i += 2 {
		header.Set(headers[i], headers[i+1])
	}
	socket, response, err := websocket.Dial(
		a.T.Context(),
		a.URL+strings.Replace(path, "S/", "/v1/sandboxes/", 1),
		&websocket.DialOptions{HTTPHeader: header},
	)
	if response == nil {
		a.T.Fatal(err)
	}
	if err != nil {
		body, _ := io.ReadAll(response.Body)
		return nil, Reply{a.T, response.StatusCode, response.Header, string(body)}
	}
	socket.SetReadLimit(-1)
	v := &Viewer{t: a.T, socket: socket}
	a.T.Cleanup(v.Close)
	v.Ready = v.Told("ready")
	return v, Reply{t: a.T, Status: response.StatusCode}
}

// Converse types into a terminal, and waits for some text. It returns an error instead of failing the test.
func (a API) Converse(ctx context.Context, path, keys, want string) error {
	socket, _, err := websocket.Dial(
		ctx,
		a.URL+strings.Replace(path, "S/", "/v1/sandboxes/", 1),
		&websocket.DialOptions{HTTPHeader: http.Header{"Authorization": {"Bearer " + a.Token}}},
	)
	if err != nil {
		return err
	}
	defer socket.CloseNow()
	socket.SetReadLimit(-1)
	err = socket.Write(ctx, websocket.MessageBinary, []byte(keys))
	for seen, data := "", []byte(nil); err == nil && !strings.Contains(seen, want); seen += string(data) {
		_, data, err = socket.Read(ctx)
	}
	return err
}

// Attach is like TryAttach, but fails the test if the node refuses.
func (a API) Attach(path string, headers ...string) *Viewer {
	a.T.Helper()
	v, refusal := a.TryAttach(path, headers...)
	if v == nil {
		a.T.Fatalf("%s: %d %s", path, refusal.Status, refusal.Body)
	}
	return v
}

func (v *Viewer) read() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	kind, data, err := v.socket.Read(ctx)
	if kind == websocket.MessageText {
		v.Messages = append(v.Messages, Reply{t: v.t, Body: string(data)})
	} else {
		v.Output = append(v.Output, data...)
	}
	return err
}

func (v *Viewer) readFor(what string) {
	v.t.Helper()
	if err := v.read(); err != nil {
		var last Reply
		if len(v.Messages) > 0 {
			last = v.Messages[len(v.Messages)-1]
		}
		v.t.Fatalf(
			"waiting for %q: %v; the output ends with %q, and the messages with %s",
			what,
			err,
			v.Output[max(len(v.Output)-1500, 0):],
			last.Body,
		)
	}
}

// Sees waits for each text in turn to appear after the previous match.
func (v *Viewer) Sees(texts ...string) *Viewer {
	v.t.Helper()
	for _, text := range texts {
		for from := v.matched; ; {
			if i := strings.Index(string(v.Output[from:]), text); i >= 0 {
				v.matched = from + i + len(text)
				break
			}
			from = max(from, len(v.Output)-len(text))
			v.readFor(text)
		}
	}
	return v
}

// Told waits for the next message of a type.
func (v *Viewer) Told(kind string) Reply {
	v.t.Helper()
	for ; ; v.told++ {
		for v.told == len(v.Messages) {
			v.readFor(kind)
		}
		if m := v.Messages[v.told]; m.Get("type") == kind {
			v.told++
			return m
		}
	}
}

// Ends waits for the node to close the connection, and returns its status.
func (v *Viewer) Ends() int {
	for {
		if err := v.read(); err != nil {
			return int(websocket.CloseStatus(err))
		}
	}
}

func (v *Viewer) write(kind websocket.MessageType, data string) *Viewer {
	if err := v.socket.Write(v.t.Context(), kind, []byte(data)); err != nil {
		v.t.Error(err)
	}
	return v
}

// Type sends a binary frame, and Say a text frame.
func (v *Viewer) Type(keys string) *Viewer { return v.write(websocket.MessageBinary, keys) }
func (v *Viewer) Say(text string) *Viewer  { return v.write(websocket.MessageText, text) }

// Settle waits until the node has read everything that was typed. It sends an invalid message, which the node answers
// only after the earlier input.
func (v *Viewer) Settle() *Viewer {
	v.t.Helper()
	v.Say("").Told("error").Has("problem", "invalid_request")
	return v
}

// Close breaks the connection.
func (v *Viewer) Close() { v.socket.CloseNow() }

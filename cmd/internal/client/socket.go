//lint:file-ignore SA1019 nhooyr.io/websocket marks all of itself deprecated, for a new import path.

package client

import (
	"context"
	"net/http"

	"nhooyr.io/websocket"
)

// Socket opens a WebSocket. A refusal comes back as a *sandbox.Error.
func (c Client) Socket(ctx context.Context, path string) (*websocket.Conn, error) {
	socket, response, err := websocket.Dial(
		ctx,
		c.URL+path,
		&websocket.DialOptions{HTTPHeader: http.Header{"Authorization": {"Bearer " + c.Token}}},
	)
	if err == nil {
		socket.SetReadLimit(-1)
	} else if response != nil && response.Body != nil {
		err = c.Problem(response)
	}
	return socket, err
}

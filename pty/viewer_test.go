//lint:file-ignore SA1019 nhooyr.io/websocket marks all of itself deprecated, for a new import path.

package pty

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"nhooyr.io/websocket"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func TestAViewerThatLeavesDuringAnUnreadPasteIsNoticed(t *testing.T) {
	typing := make(chan struct{})
	ended := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		socket, _ := websocket.Accept(w, r, nil)
		v := &Viewer{
			Mirror:       &Mirror{},
			pingInterval: 10 * time.Millisecond,
			Type: func(ctx context.Context, _ []byte, _ sandbox.Window) error {
				close(typing)
				<-ctx.Done()
				close(ended)
				return nil
			},
		}
		v.Serve(t.Context(), socket)
	}))
	defer server.Close()
	socket, _, err := websocket.Dial(t.Context(), server.URL, nil)
	if err != nil {
		t.Fatal(err)
	}
	socket.Write(t.Context(), websocket.MessageBinary, []byte("paste"))
	<-typing
	socket.CloseNow()
	select {
	case <-ended:
	case <-time.After(time.Minute):
		t.Error("its input is still waiting")
	}
}

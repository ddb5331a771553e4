//lint:file-ignore SA1019 nhooyr.io/websocket marks all of itself deprecated, for a new import path.

package sandbar

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"nhooyr.io/websocket"

	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

// stallTimeout is how long a response may be silent before it counts as broken. A node sends a heartbeat every 10 s.
const stallTimeout = 45 * time.Second

// A stream is a response that is read as it arrives.
type stream struct {
	*http.Response
	// stallTimer runs only during a read, so that a slow reader is not taken for a stalled node.
	stallTimer *time.Timer
	cancel     context.CancelFunc
}

func openStream(ctx context.Context, to sender, r request) (*stream, error) {
	ctx, cancel := context.WithCancel(ctx)
	s := &stream{cancel: cancel}
	err := to.perform(ctx, r, func(node httpapi.Node, r httpapi.Request) (err error) {
		s.Response, err = node.Send(ctx, r)
		return err
	})
	if err != nil {
		cancel()
		return nil, err
	}
	s.stallTimer = time.AfterFunc(stallTimeout, cancel)
	s.stallTimer.Stop()
	return s, nil
}

func (s *stream) Read(p []byte) (int, error) {
	s.stallTimer.Reset(stallTimeout)
	defer s.stallTimer.Stop()
	n, err := s.Body.Read(p)
	if err != nil && err != io.EOF {
		err = connectionError{cause: errors.New("the stream broke off or stalled: " + err.Error()), sent: true}
	}
	return n, err
}

func (s *stream) Close() {
	s.Body.Close()
	s.cancel()
}

// A chunk is the data of a stdout or stderr event.
type chunk struct {
	Data   []byte
	Offset int64
}

// readEvents passes server-sent events to handle, and returns the data of the event named last. It reads on to the
// end of the body, so that the connection can be used again, and closes the stream.
func (s *stream) readEvents(last string, handle httpapi.EventHandler) (final []byte, _ error) {
	defer s.Close()
	var handlerErr error
	var readErr connectionError
	err := httpapi.ReadEvents(s, func(name string, data []byte) error {
		if name == last {
			final = data
			return nil
		}
		handlerErr = handle(name, data)
		return handlerErr
	})
	switch {
	case handlerErr != nil:
		return nil, handlerErr
	case final != nil:
		return final, nil
	case errors.As(err, &readErr):
		return nil, readErr
	case err != nil:
		return nil, translate(err)
	}
	return nil, connectionError{cause: errors.New("the stream ended early"), sent: true}
}

func openSocket(ctx context.Context, to sender, r request) (socket *websocket.Conn, _ error) {
	err := to.perform(ctx, r, func(node httpapi.Node, r httpapi.Request) (err error) {
		socket, err = node.Dial(ctx, r)
		return err
	})
	return socket, err
}

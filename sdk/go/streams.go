//lint:file-ignore SA1019 nhooyr.io/websocket marks all of itself deprecated, for a new import path.

package sandbar

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"

	"nhooyr.io/websocket"
)

// stall is how long an answer may say nothing. A node sends a heartbeat every 10 s.
const stall = 45 * time.Second

var wantEvents = http.Header{"Accept": {"text/event-stream"}}

// A stream is an answer that is read as it comes.
type stream struct {
	*http.Response
	silence *time.Timer
	close   context.CancelFunc
}

func open(ctx context.Context, l link, r request) (*stream, error) {
	ctx, cancel := context.WithCancel(ctx)
	s := &stream{close: cancel}
	err := l.perform(ctx, r, func(url string) (err error) {
		s.Response, err = l.via().send(ctx, url, r)
		return err
	})
	if err != nil {
		cancel()
		return nil, err
	}
	s.silence = time.AfterFunc(stall, cancel)
	s.silence.Stop()
	return s, nil
}

func (s *stream) Read(p []byte) (int, error) {
	s.silence.Reset(stall)
	defer s.silence.Stop()
	n, err := s.Body.Read(p)
	if err != nil && err != io.EOF {
		err = broken{errors.New("the stream broke off or stalled: " + err.Error()), true}
	}
	return n, err
}

func (s *stream) Close() {
	s.Body.Close()
	s.close()
}

// A chunk is the data of a stdout or stderr event.
type chunk struct {
	Data   []byte
	Offset int64
}

// events reads a node's server-sent events, and returns the data of the one named last. It closes the stream.
func (s *stream) events(last string, each func(name string, data []byte) error) (final []byte, _ error) {
	defer s.Close()
	for lines, name := bufio.NewReader(s), ""; ; {
		line, err := lines.ReadBytes('\n')
		data, isData := bytes.CutPrefix(line, []byte("data: "))
		switch named, isName := bytes.CutPrefix(line, []byte("event: ")); {
		case err != nil && final != nil: // the end of the body comes first, so that its connection can be used again
			return final, nil
		case err == io.EOF:
			err = broken{errors.New("the stream ended early"), true}
		case err != nil:
		case isName:
			name = string(bytes.TrimSpace(named))
		case isData && name == "error":
			problem := new(Error)
			if err = json.Unmarshal(data, problem); err == nil {
				err = problem
			}
		case isData && name == last:
			final = data
		case isData:
			err = each(name, data)
		}
		if err != nil {
			return nil, err
		}
	}
}

func connect(ctx context.Context, l link, r request) (socket *websocket.Conn, _ error) {
	c := l.via()
	err := l.perform(ctx, r, func(url string) (err error) {
		var response *http.Response
		socket, response, err = websocket.Dial(
			ctx,
			url,
			&websocket.DialOptions{HTTPClient: c.http, HTTPHeader: http.Header{"Authorization": {"Bearer " + c.token}}},
		)
		if err != nil && response != nil && response.StatusCode != http.StatusSwitchingProtocols {
			return refusal(response)
		}
		if err != nil {
			return broken{err, false}
		}
		socket.SetReadLimit(-1)
		return nil
	})
	return socket, err
}

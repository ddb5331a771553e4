package httpapi

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
)

// An EventHandler receives the name and the JSON of one server-sent event. An error from it ends the stream.
type EventHandler func(name string, data []byte) error

const (
	// waitingComment starts the line in which a stream that has begun says why its request waits.
	waitingComment = ": waiting: "
	// maxReasonBytes keeps such a reason short enough to show.
	maxReasonBytes = 500
)

// Stream makes a request for server-sent events, and reads the events as ReadEvents does.
func (n Node) Stream(ctx context.Context, r Request, handle EventHandler) error {
	response, err := n.Send(ctx, r.AsEvents())
	if err != nil {
		return err
	}
	defer response.Body.Close()
	return readEvents(response.Body, handle, n.Waiting)
}

// ReadEvents passes each of a node's server-sent events to handle, and returns nil at the end of the body. It returns
// an event named "error" as a *Problem, a failure to read as a *ConnectionError, and the handler's error unchanged.
func ReadEvents(body io.Reader, handle EventHandler) error { return readEvents(body, handle, nil) }

func readEvents(body io.Reader, handle EventHandler, waiting func(reason string)) error {
	lines := bufio.NewReader(body)
	name := ""
	for {
		line, err := lines.ReadBytes('\n')
		if err == io.EOF {
			return nil
		}
		if err != nil {
			return &ConnectionError{Err: fmt.Errorf("the stream broke: %w", err), Sent: true}
		}
		line = bytes.TrimSpace(line)
		if reason, found := bytes.CutPrefix(line, []byte(waitingComment)); found && waiting != nil {
			waiting(string(reason[:min(len(reason), maxReasonBytes)]))
		}
		field, value, _ := bytes.Cut(line, []byte(": "))
		switch {
		case string(field) == "event":
			name = string(value)
		case string(field) == "data" && name == "error":
			var problem Problem
			if err := json.Unmarshal(value, &problem); err != nil {
				return err
			}
			return &problem
		case string(field) == "data":
			if err := handle(name, value); err != nil {
				return err
			}
		}
	}
}

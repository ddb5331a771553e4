package rest

import (
	"bytes"
	"strings"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/door/httplimit"
)

// A Chunk is the data of a stdout or stderr event.
type Chunk struct {
	Data []byte `json:"data"`
}

// Events writes server-sent events, with heartbeats between them.
type Events struct {
	x  *Exchange
	mu sync.Mutex
	// heartbeat is nil before the stream has started, and after it has ended.
	heartbeat *time.Timer
}

// WantsEvents reports whether the client has asked for an event stream.
func (x *Exchange) WantsEvents() bool {
	return strings.Contains(x.Request.Header.Get("Accept"), EventsType)
}

// SendEvents answers with the events that produce sends. If produce fails after it has called Start, the stream ends
// with an error event. A failure before that is returned.
func (x *Exchange) SendEvents(produce func(*Events) error) error {
	s := &Events{x: x}
	err := produce(s)
	if !x.started {
		return err
	}
	if err != nil {
		s.Send("error", ProblemOf(err))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.heartbeat.Stop()
	s.heartbeat = nil
	return nil
}

// Start sends the headers, and a first heartbeat.
func (s *Events) Start() error {
	s.x.Header().Set("Cache-Control", "no-store")
	s.x.StartUnbuffered(EventsType)
	s.x.events = s
	beat := []byte(": heartbeat\n\n")
	s.mu.Lock()
	s.heartbeat = time.AfterFunc(httplimit.Heartbeat, func() { s.write(beat) })
	s.mu.Unlock()
	return s.write(beat)
}

// Send sends an event whose data is JSON.
func (s *Events) Send(name string, data any) error {
	event := bytes.NewBufferString("event: " + name + "\ndata: ")
	if err := Encode(event, data); err != nil {
		return err
	}
	event.WriteByte('\n')
	return s.write(event.Bytes())
}

// Print sends a stdout or stderr event.
func (s *Events) Print(output sandbox.Output) error {
	return s.Send(output.Stream(), Chunk{output.Data})
}

func (s *Events) write(event []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.heartbeat == nil {
		return nil
	}
	s.heartbeat.Reset(httplimit.Heartbeat)
	return s.x.SendNow(event)
}

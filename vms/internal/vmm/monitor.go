package vmm

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"sync"
	"time"
)

// A monitor is a client of QEMU's control protocol, QMP. It sends one command at a time, and skips the greeting and all
// events.
type monitor struct {
	conn net.Conn

	mu      sync.Mutex
	limited io.LimitedReader
	in      *json.Decoder
}

func (m *monitor) run(ctx context.Context, command string, arguments map[string]any, answer any) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.limited = (io.LimitedReader{R: m.conn, N: 16 << 20})
	if m.in == nil {
		m.in = json.NewDecoder(&m.limited)
	}
	defer context.AfterFunc(ctx, func() { m.conn.SetDeadline(time.Now()) })()
	err := json.NewEncoder(m.conn).Encode(struct {
		Execute   string         `json:"execute"`
		Arguments map[string]any `json:"arguments,omitempty"`
	}{command, arguments})
	for err == nil {
		var message struct {
			Return json.RawMessage
			Error  *struct{ Desc string }
		}
		err = m.in.Decode(&message)
		switch {
		case message.Error != nil:
			return fmt.Errorf("%s: %s", command, message.Error.Desc)
		case message.Return != nil && answer != nil:
			return json.Unmarshal(message.Return, answer)
		case message.Return != nil:
			return nil
		}
	}
	return fmt.Errorf("%s: %w", command, err)
}

package worker

import (
	"context"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates/internal/wire"
)

const (
	// Streamed output is sent when flushBytes are waiting, or after flushDelay.
	flushBytes = 64 << 10
	flushDelay = 5 * time.Millisecond
	// maxSegments bounds the header of output that alternates between streams.
	maxSegments = 4096
)

// output holds what a run prints until the node takes it. A slow reader holds up
// only its own run.
type output struct {
	ctx    context.Context
	call   *wire.Call
	stream bool

	sending sync.Mutex // keeps sends in order

	mu        sync.Mutex
	room      [2]int // for stdout and stderr
	printed   wire.Printed
	data      []byte
	timer     *time.Timer
	truncated bool
}

func newOutput(ctx context.Context, call *wire.Call, stream bool) *output {
	limit := sandbox.MaxOutputBytes
	if stream {
		limit = sandbox.MaxStreamBytes
	}
	return &output{ctx: ctx, call: call, stream: stream, room: [2]int{limit, limit}}
}

func (o *output) write(stderr bool, data []byte) {
	for len(data) > 0 {
		part := data[:min(len(data), flushBytes)]
		data = data[len(part):]
		if full := o.add(stderr, part); full {
			o.flush()
		}
	}
}

func (o *output) add(stderr bool, data []byte) (full bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	room := &o.room[0]
	sign := 1
	if stderr {
		room = &o.room[1]
		sign = -1
	}
	if len(o.data) > 2*sandbox.MaxOutputBytes { // the run has ended, and nobody takes more
		*room = 0
	}
	if len(data) > *room {
		data = data[:*room]
		o.truncated = true
	}
	if len(data) == 0 {
		return false
	}
	*room -= len(data)
	o.data = append(o.data, data...)
	if last := len(o.printed) - 1; last >= 0 && o.printed[last]*sign > 0 {
		o.printed[last] += sign * len(data)
	} else {
		o.printed = append(o.printed, sign*len(data))
	}
	if o.stream && o.timer == nil {
		o.timer = time.AfterFunc(flushDelay, o.flush)
	}
	return len(o.printed) >= maxSegments || o.stream && len(o.data) >= flushBytes
}

func (o *output) take() (wire.Printed, []byte, bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.timer != nil {
		o.timer.Stop()
	}
	printed := o.printed
	data := o.data
	o.printed = nil
	o.data = nil
	o.timer = nil
	return printed, data, o.truncated
}

func (o *output) flush() {
	o.sending.Lock()
	defer o.sending.Unlock()
	if o.ctx.Err() != nil {
		return // the rest goes with the outcome
	}
	if printed, data, _ := o.take(); len(data) > 0 {
		o.call.Back(o.ctx, wire.Print, wire.With(printed, data)) // it fails only as the run ends
	}
}

// finish returns what has not been sent.
func (o *output) finish() (_ wire.Printed, _ []byte, truncated bool) {
	o.sending.Lock()
	defer o.sending.Unlock()
	return o.take()
}

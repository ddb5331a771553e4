package host

import (
	"context"
	"encoding/json"
	"io"
	"sync"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// A caller is a run's, which answers calls with a sandbox.Return each in its body.
type caller struct {
	body      io.Reader
	listening sync.Once

	// emitting lets calls come between the run's own events, and none after its last.
	emitting sync.Mutex
	emit     op.Emit

	mu      sync.Mutex
	last    uint64
	waiting map[uint64]chan sandbox.Return
}

var errNoCaller = sandbox.Interrupted.Errorf("its caller has left")

func (c *caller) send(e op.Event) error {
	c.emitting.Lock()
	defer c.emitting.Unlock()
	if c.emit == nil {
		return errNoCaller
	}
	err := c.emit(e)
	if e.Result != nil {
		c.emit = nil
	}
	return err
}

func (c *caller) hangUp() {
	c.emitting.Lock()
	defer c.emitting.Unlock()
	c.emit = nil
}

func (c *caller) call(ctx context.Context, call sandbox.Call) (json.RawMessage, error) {
	if c.body == nil {
		return nil, errNoCaller
	}
	// Not sooner, since a request whose body has been read from cannot go to another node.
	c.listening.Do(func() {
		c.waiting = map[uint64]chan sandbox.Return{}
		go c.listen()
	})
	answered := make(chan sandbox.Return, 1)
	c.mu.Lock()
	c.last++
	call.ID = c.last
	c.waiting[c.last] = answered
	c.mu.Unlock()
	defer c.take(call.ID)
	if err := c.send(op.Event{Call: &call}); err != nil {
		return nil, errNoCaller
	}
	select {
	case <-ctx.Done():
		return nil, errRunEnded
	case answer := <-answered:
		if answer.Error != nil {
			return nil, sandbox.BindingFailed.Errorf("%s", *answer.Error)
		}
		return answer.Result, nil
	}
}

func (c *caller) take(id uint64) chan<- sandbox.Return {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer delete(c.waiting, id)
	return c.waiting[id]
}

func (c *caller) listen() {
	for answers := json.NewDecoder(c.body); ; {
		var answer sandbox.Return
		if answers.Decode(&answer) != nil {
			return
		}
		if waiter := c.take(answer.ID); waiter != nil {
			waiter <- answer
		}
	}
}

package host

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// contexts have the queues of their runs, and the means to interrupt any. Whoever has main's turn may use the variables.
type contexts struct {
	turns sandbox.Turns[string]

	mu      sync.Mutex
	running map[*context.CancelCauseFunc]string
}

// interruptible returns the context.Context of a run whose turn has come.
func (c *contexts) interruptible(ctx context.Context, name string) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.running == nil {
		c.running = map[*context.CancelCauseFunc]string{}
	}
	c.running[&cancel] = cmp.Or(name, sandbox.MainContext)
	return ctx, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.running, &cancel)
		cancel(nil)
	}
}

var errInterrupt = errors.New("it was interrupted")

func (c *contexts) interrupt(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for cancel, in := range c.running {
		if in == cmp.Or(name, sandbox.MainContext) {
			(*cancel)(errInterrupt)
		}
	}
}

// dropContext takes its place in the context's queue.
func (s *session) dropContext(ctx context.Context, name, language string) error {
	s.contexts.interrupt(name)
	return s.withTurn(ctx, name, func() error { return s.machine.DropContext(ctx, name, language) })
}

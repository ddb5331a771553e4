package host

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// contexts have the queues of the runs that name one, and the means to interrupt any run.
type contexts struct {
	mu      sync.Mutex
	queues  map[string]*queue // of those with a run
	running map[*context.CancelCauseFunc]string
}

type queue struct {
	turn chan struct{}
	runs int
}

// queueOf returns a context's turn, for a run that calls leave once it has had that.
func (s *session) queueOf(name string) (turn chan struct{}, leave func()) {
	if name == "" || name == sandbox.MainContext {
		return s.turn, func() {}
	}
	c := &s.contexts
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.queues == nil {
		c.queues = map[string]*queue{}
	}
	q := cmp.Or(c.queues[name], &queue{turn: make(chan struct{}, 1)})
	c.queues[name] = q
	q.runs++
	return q.turn, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if q.runs--; q.runs == 0 {
			delete(c.queues, name)
		}
	}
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

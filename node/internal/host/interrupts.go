package host

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// interrupts can cancel the runs that are in progress in a sandbox.
type interrupts struct {
	mu sync.Mutex
	// running has the name of the context of each run in progress.
	running map[*context.CancelCauseFunc]string
	// pausing is set while the sandbox is going to sleep.
	pausing *pause
}

// A pause keeps runs from beginning until it is over.
type pause struct {
	why  error
	over chan struct{}
}

// interruptWait is longer than an interpreter gets to answer an interrupt.
const interruptWait = 7 * time.Second

// pause interrupts every run and waits for those to end, so that their interpreters can sleep with their
// variables. No other run begins until resume is called.
func (c *interrupts) pause(why error) (resume func()) {
	p := &pause{why, make(chan struct{})}
	c.mu.Lock()
	c.pausing = p
	for cancel := range c.running {
		(*cancel)(why)
	}
	c.mu.Unlock()
	for end := time.Now().Add(interruptWait); c.anyRunning() && time.Now().Before(end); {
		time.Sleep(5 * time.Millisecond)
	}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.pausing = nil
		close(p.over)
	}
}

func (c *interrupts) anyRunning() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.running) > 0
}

// awaitResumed returns once there is no pause, or ctx has ended.
func (c *interrupts) awaitResumed(ctx context.Context) {
	c.mu.Lock()
	p := c.pausing
	c.mu.Unlock()
	if p != nil {
		select {
		case <-p.over:
		case <-ctx.Done():
		}
	}
}

// interruptible registers a run whose turn has come, until done is called.
func (c *interrupts) interruptible(ctx context.Context, name string) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.running == nil {
		c.running = map[*context.CancelCauseFunc]string{}
	}
	c.running[&cancel] = cmp.Or(name, sandbox.MainContext)
	if c.pausing != nil {
		cancel(c.pausing.why)
	}
	return ctx, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.running, &cancel)
		cancel(nil)
	}
}

var errInterrupt = errors.New("it was interrupted")

// interrupt cancels the runs in the named context. An empty name stands for the main context.
func (c *interrupts) interrupt(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for cancel, in := range c.running {
		if in == cmp.Or(name, sandbox.MainContext) {
			(*cancel)(errInterrupt)
		}
	}
}

package sandbox

import (
	"context"
	"sync"
)

// Turns has a queue for each key that is in use. Its zero value lets one go at a time.
type Turns[K comparable] struct {
	// AtOnce is how many may go together, if that is more.
	AtOnce int

	mu     sync.Mutex
	queues map[K]*queue
}

type queue struct {
	slots chan struct{}
	users int
}

// Take waits for a key's turn, and reports false if ctx ends first. Done may be called more than once.
func (t *Turns[K]) Take(ctx context.Context, key K) (done func(), ok bool) {
	t.mu.Lock()
	if t.queues == nil {
		t.queues = map[K]*queue{}
	}
	q := t.queues[key]
	if q == nil {
		q = &queue{slots: make(chan struct{}, max(t.AtOnce, 1))}
		t.queues[key] = q
	}
	q.users++
	t.mu.Unlock()
	select {
	case q.slots <- struct{}{}:
		ok = true
	case <-ctx.Done():
	}
	return sync.OnceFunc(func() {
		if ok {
			<-q.slots
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		q.users--
		if q.users == 0 {
			delete(t.queues, key)
		}
	}), ok
}

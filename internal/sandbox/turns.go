package sandbox

import (
	"context"
	"sync"
)

// Turns is a set of locks, one for each key that is in use. The zero value lets one caller hold each key at a time.
type Turns[K comparable] struct {
	// AtOnce, if above 1, is how many callers may hold one key together.
	AtOnce int

	mu     sync.Mutex
	queues map[K]*queue
}

type queue struct {
	slots chan struct{}
	users int
}

// Take waits until the caller holds the key, and returns false if ctx ends first. The caller must call done in both
// cases, and may call it more than once.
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

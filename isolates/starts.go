package isolates

import (
	"context"
	"runtime"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A namespace's throwaway runs start a few at a time, and the rest wait in order. All at once they would
// finish no sooner, and each would hold a thread, an isolate and a share of a worker meanwhile.
const (
	startsPerCore = 4
	// startsWithin is when a run stops counting, unless it has ended or begun to wait before that.
	startsWithin = 50 * time.Millisecond
)

type starts struct {
	mu     sync.Mutex
	queues map[string]*queue
}

type queue struct {
	slots chan struct{}
	users int
}

// enter returns when the run may start. Its caller may call started more than once.
func (s *starts) enter(ctx context.Context, namespace string) (started func(), _ error) {
	s.mu.Lock()
	q := s.queues[namespace]
	if q == nil {
		q = &queue{slots: make(chan struct{}, startsPerCore*runtime.GOMAXPROCS(0))}
		s.queues[namespace] = q
	}
	q.users++
	s.mu.Unlock()
	leave := func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if q.users--; q.users == 0 {
			delete(s.queues, namespace)
		}
	}
	select {
	case q.slots <- struct{}{}:
		return sync.OnceFunc(func() { <-q.slots; leave() }), nil
	case <-ctx.Done():
		leave()
		return nil, sandbox.Interrupted.Errorf("the run never started, because %v; try again", context.Cause(ctx))
	}
}

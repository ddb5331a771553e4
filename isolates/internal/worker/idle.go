package worker

import (
	"sync"

	"github.com/sandbar-edge/sandbar/isolates/internal/engine"
)

// idleIsolates is a small pool of ready isolates of one kind.
type idleIsolates struct {
	create  func() (*engine.Isolate, error)
	idle    chan *engine.Isolate
	filling sync.Mutex
}

func newIdleIsolates(create func() (*engine.Isolate, error), size int) *idleIsolates {
	return &idleIsolates{create: create, idle: make(chan *engine.Isolate, size)}
}

func (s *idleIsolates) get() (*engine.Isolate, error) {
	select {
	case isolate := <-s.idle:
		return isolate, nil
	default:
		return s.create()
	}
}

func (s *idleIsolates) put(isolate *engine.Isolate) {
	select {
	case s.idle <- isolate:
	default:
		isolate.Dispose()
	}
}

// fill creates isolates until n are idle. It does nothing if another call is already filling the pool.
func (s *idleIsolates) fill(n int) error {
	if !s.filling.TryLock() {
		return nil
	}
	defer s.filling.Unlock()
	for len(s.idle) < n {
		isolate, err := s.create()
		if err != nil {
			return err
		}
		s.put(isolate)
	}
	return nil
}

func booting(library string) func() (*engine.Isolate, error) {
	return func() (*engine.Isolate, error) { return engine.New(library) }
}

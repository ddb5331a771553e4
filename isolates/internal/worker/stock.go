package worker

import (
	"sync"

	"github.com/sandbar-edge/sandbar/isolates/internal/engine"
)

// A stock holds idle isolates of one kind.
type stock struct {
	create  func() (*engine.Isolate, error)
	idle    chan *engine.Isolate
	filling sync.Mutex
}

func newStock(create func() (*engine.Isolate, error), size int) *stock {
	return &stock{create: create, idle: make(chan *engine.Isolate, size)}
}

func (s *stock) get() (*engine.Isolate, error) {
	select {
	case isolate := <-s.idle:
		return isolate, nil
	default:
		return s.create()
	}
}

func (s *stock) put(isolate *engine.Isolate) {
	select {
	case s.idle <- isolate:
	default:
		isolate.Dispose()
	}
}

// fill makes isolates until n are idle, unless that is being done already.
func (s *stock) fill(n int) error {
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

package host

import (
	"maps"
	"slices"
	"sync"

	"github.com/sandbar-edge/sandbar/node/internal/audit"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// paths are those that code has changed.
type paths struct {
	mu             sync.Mutex
	set            map[string]struct{}
	bytes, omitted int
}

func (p *paths) add(path string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, known := p.set[path]; known {
		return
	}
	if p.bytes+len(path) > maxPathBytes {
		p.omitted++
		return
	}
	if p.set == nil {
		p.set = map[string]struct{}{}
	}
	p.set[path] = struct{}{}
	p.bytes = p.bytes + len(path)
}

func (p *paths) take() (changed op.Changed) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.set != nil {
		changed = op.Changed{Paths: slices.Sorted(maps.Keys(p.set)), Omitted: p.omitted}
	}
	p.set = nil
	p.bytes = 0
	p.omitted = 0
	return changed
}

// auditChanges records what the guest has said of its workspace.
func (s *session) auditChanges() {
	if changed := s.guestChanges.take(); changed.Paths != nil {
		s.h.Record(
			s.record().Key,
			s.record().ID,
			audit.Event{Action: "file.change", Paths: changed.Paths, PathsOmitted: changed.Omitted},
			nil,
		)
	}
}

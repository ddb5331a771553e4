package host

import (
	"maps"
	"slices"
	"sync"

	"github.com/sandbar-edge/sandbar/node/internal/ledger/audit"
)

// maxPathBytes of changed paths go into one audit event. Further changes are only counted.
const maxPathBytes = 128 << 10

// Changed lists the paths in a workspace that code has changed.
type Changed struct {
	Paths []string
	// Omitted counts the changes whose paths did not fit.
	Omitted int
}

// ChangedPaths collects the paths that code changes, for the audit log. The zero value is empty.
type ChangedPaths struct {
	mu             sync.Mutex
	set            map[string]struct{}
	bytes, omitted int
}

// Add notes that a path has changed.
func (p *ChangedPaths) Add(path string) {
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
	p.bytes += len(path)
}

// Take returns the paths in order, and starts afresh.
func (p *ChangedPaths) Take() (changed Changed) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.set != nil {
		changed = Changed{Paths: slices.Sorted(maps.Keys(p.set)), Omitted: p.omitted}
	}
	p.set = nil
	p.bytes = 0
	p.omitted = 0
	return changed
}

// auditGuestChanges records the paths that the VM's processes have changed since the last call.
func (s *Awake) auditGuestChanges() {
	changed := s.guestChanges.Take()
	if changed.Paths == nil {
		return
	}
	event := audit.Event{Action: "file.change", Paths: changed.Paths, PathsOmitted: changed.Omitted}
	s.Host.Ledger.RecordCode(s.Record().Key, s.Record().ID, event, nil)
}

package host

import (
	"context"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement"
)

const (
	// A polled watch has no connection to end with, so it ends after pollExpiry without a poll.
	pollExpiry = 10 * time.Minute
	// maxPolled is how many polled watches a sandbox may have.
	maxPolled = 16
)

// polls are the watches whose changes wait here until a client asks for them.
type polls struct {
	mu        sync.Mutex
	bySandbox map[string]map[string]*polled // The inner key is the watch's ID.
}

type polled struct {
	*watcher
	expiry *time.Timer
}

// add reports whether the sandbox had room for another watch.
func (ps *polls) add(sandboxID, id string, p *polled) bool {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if len(ps.bySandbox[sandboxID]) == maxPolled {
		return false
	}
	if ps.bySandbox[sandboxID] == nil {
		ps.bySandbox[sandboxID] = map[string]*polled{}
	}
	ps.bySandbox[sandboxID][id] = p
	return true
}

func (ps *polls) remove(sandboxID, id string) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	delete(ps.bySandbox[sandboxID], id)
	if len(ps.bySandbox[sandboxID]) == 0 {
		delete(ps.bySandbox, sandboxID)
	}
}

func (ps *polls) find(sandboxID, id string) *polled {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return ps.bySandbox[sandboxID][id]
}

// StartPolledWatch starts a watch that outlasts its request. It returns the watch's ID once no change can be missed.
func (o *Owned) StartPolledWatch(dir string) (id string, _ error) {
	h := o.Host
	w, err := newFileWatcher(dir)
	if err != nil {
		return "", err
	}
	id = sandbox.NewID()
	started := make(chan error, 2)
	keep := func(ctx context.Context, record *placement.Record) error {
		p := &polled{w, time.AfterFunc(pollExpiry, func() { w.end(nil) })}
		defer p.expiry.Stop()
		if !h.polls.add(record.ID, id, p) {
			return sandbox.LimitReached.Errorf("the sandbox has its limit of %d watchers; stop some", maxPolled)
		}
		defer h.polls.remove(record.ID, id)
		started <- nil
		<-ctx.Done()
		return nil
	}
	go func() { started <- o.serveWatcher(h.Registry.Context(), w, keep) }()
	return id, <-started
}

// PollWatch returns the changes since the last poll. With end set, it ends the watch instead.
func (o *Owned) PollWatch(id string, end bool) (changes []sandbox.Change, _ error) {
	p := o.Host.polls.find(o.Record().ID, id)
	if p == nil {
		return nil, sandbox.NotFound.Errorf(
			"the sandbox has no such watcher; one ends after %v without a poll, and when the sandbox changes node",
			pollExpiry)
	}
	p.expiry.Reset(pollExpiry)
	if end {
		p.end(nil)
		return nil, nil
	}
	for range watchBacklog + 1 {
		select {
		case change := <-p.changes:
			changes = append(changes, change)
		default:
			return changes, nil
		}
	}
	return changes, nil
}

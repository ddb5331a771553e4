package host

import (
	"context"
	"sync"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/placement"
)

// watchBacklog is how far a watcher may fall behind before it loses changes.
const watchBacklog = 4096

// watchers are kept apart from sessions: a watch neither wakes a sandbox nor
// keeps it awake, and goes on while it sleeps.
type watchers struct {
	mu   sync.Mutex
	byID map[string]map[*watcher]struct{}
}

// A watcher without changes follows a terminal.
type watcher struct {
	path    string
	changes chan sandbox.Change
	end     context.CancelCauseFunc
}

func (ws *watchers) send(id string, change sandbox.Change) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for w := range ws.byID[id] {
		// A directory above the watched path may bring it, or take it away.
		if w.changes == nil ||
			!sandbox.Below(w.path, change.Path) && (change.Type == "modify" || !sandbox.Below(change.Path, w.path)) {
			continue
		}
		if backlog := len(w.changes); backlog < watchBacklog {
			w.changes <- change
		} else if backlog == watchBacklog {
			w.changes <- sandbox.Change{Type: "overflow", Path: w.path}
		}
	}
}

func (ws *watchers) end(id string, why error) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for w := range ws.byID[id] {
		if why != errRevoked || w.changes == nil {
			w.end(why)
		}
	}
}

func (ws *watchers) endAll(why error) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, all := range ws.byID {
		for w := range all {
			w.end(why)
		}
	}
}

func (ws *watchers) add(id string, w *watcher) (remove func()) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.byID == nil {
		ws.byID = map[string]map[*watcher]struct{}{}
	}
	if ws.byID[id] == nil {
		ws.byID[id] = map[*watcher]struct{}{}
	}
	ws.byID[id][w] = struct{}{}
	return func() {
		ws.mu.Lock()
		defer ws.mu.Unlock()
		delete(ws.byID[id], w)
		if len(ws.byID[id]) == 0 {
			delete(ws.byID, id)
		}
	}
}

func newWatcher(dir string) (*watcher, error) {
	w := &watcher{path: sandbox.Absolute(dir), changes: make(chan sandbox.Change, watchBacklog+1)}
	if !sandbox.Below(sandbox.Root, w.path) {
		return nil, sandbox.OutsideWorkspace.Errorf("%q is outside %s", dir, sandbox.Root)
	}
	return w, nil
}

func (h *Host) watch(ctx context.Context, record *placement.Record, dir string, emit op.Emit) error {
	w, err := newWatcher(dir)
	if err != nil {
		return err
	}
	return h.linger(ctx, record, w, func(ctx context.Context, _ *placement.Record) error {
		for err := emit(op.Event{Started: true}); ; {
			if err != nil {
				return err
			}
			select {
			case change := <-w.changes:
				err = emit(op.Event{Change: &change})
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
	})
}

// linger calls serve with a context that lasts while this node has the sandbox, awake or not, and
// with its record from after that began.
func (h *Host) linger(
	ctx context.Context,
	record *placement.Record,
	w *watcher,
	serve func(context.Context, *placement.Record) error,
) error {
	ctx, w.end = context.WithCancelCause(ctx)
	defer w.end(nil)
	for _, other := range []context.Context{h.Registry.Lease(), h.Registry.InTouch()} {
		defer context.AfterFunc(other, func() { w.end(context.Cause(other)) })()
	}
	defer h.watchers.add(record.ID, w)()
	owned, err := h.Registry.Own(ctx, record.Key)
	if err != nil {
		return err
	}
	if now := owned.Record(); now.ID != record.ID || now.Epoch != record.Epoch { // it went just before the add
		return errHandedOver
	}
	return serve(ctx, owned.Record())
}

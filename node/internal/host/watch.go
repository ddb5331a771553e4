package host

import (
	"context"
	"sync"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement"
)

// watchBacklog is how far a watcher may fall behind before it loses changes.
const watchBacklog = 4096

// watchers are the streams that last for as long as this node owns their sandbox. They are kept apart from Awake,
// since a watcher neither wakes a sandbox nor keeps it awake.
type watchers struct {
	mu        sync.Mutex
	bySandbox map[string]map[*watcher]struct{}
}

// A watcher watches the files below a path. If it has no changes channel, it follows a terminal.
type watcher struct {
	path    string
	changes chan sandbox.Change
	end     context.CancelCauseFunc
}

func newFileWatcher(dir string) (*watcher, error) {
	w := &watcher{path: sandbox.Absolute(dir), changes: make(chan sandbox.Change, watchBacklog+1)}
	if !sandbox.Below(sandbox.Root, w.path) {
		return nil, sandbox.OutsideWorkspace.Errorf("%q is outside %s", dir, sandbox.Root)
	}
	return w, nil
}

func (w *watcher) wants(change sandbox.Change) bool {
	// Creating or deleting a directory above the watched path may bring that path, or take it away.
	above := change.Type != "modify" && sandbox.Below(change.Path, w.path)
	return w.changes != nil && (above || sandbox.Below(w.path, change.Path))
}

// send never blocks. A watcher that is too far behind gets one "overflow" in place of the changes that it misses.
func (ws *watchers) send(sandboxID string, change sandbox.Change) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for w := range ws.bySandbox[sandboxID] {
		if !w.wants(change) {
			continue
		}
		if backlog := len(w.changes); backlog < watchBacklog {
			w.changes <- change
		} else if backlog == watchBacklog {
			w.changes <- sandbox.Change{Type: "overflow", Path: w.path}
		}
	}
}

// end ends a sandbox's watchers. A revocation of tickets ends only those that follow terminals.
func (ws *watchers) end(sandboxID string, why error) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for w := range ws.bySandbox[sandboxID] {
		if why != errTicketsRevoked || w.changes == nil {
			w.end(why)
		}
	}
}

func (ws *watchers) endAll(why error) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, all := range ws.bySandbox {
		for w := range all {
			w.end(why)
		}
	}
}

func (ws *watchers) add(sandboxID string, w *watcher) (remove func()) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.bySandbox == nil {
		ws.bySandbox = map[string]map[*watcher]struct{}{}
	}
	if ws.bySandbox[sandboxID] == nil {
		ws.bySandbox[sandboxID] = map[*watcher]struct{}{}
	}
	ws.bySandbox[sandboxID][w] = struct{}{}
	return func() {
		ws.mu.Lock()
		defer ws.mu.Unlock()
		delete(ws.bySandbox[sandboxID], w)
		if len(ws.bySandbox[sandboxID]) == 0 {
			delete(ws.bySandbox, sandboxID)
		}
	}
}

// Watch calls started once no change can be missed, and then calls changed for each change at or below a directory.
// It goes on until ctx ends or this node loses the sandbox.
func (o *Owned) Watch(ctx context.Context, dir string, started func() error, changed func(sandbox.Change) error) error {
	w, err := newFileWatcher(dir)
	if err != nil {
		return err
	}
	return o.serveWatcher(ctx, w, func(ctx context.Context, _ *placement.Record) error {
		err := started()
		for err == nil {
			select {
			case change := <-w.changes:
				err = changed(change)
			case <-ctx.Done():
				err = context.Cause(ctx)
			}
		}
		return err
	})
}

// WhileTicketsHold calls serve with a context that ends when this node loses the sandbox, or when the sandbox's tickets
// are revoked. Serve also gets the record as it was after that began, so that it misses no revocation.
func (o *Owned) WhileTicketsHold(ctx context.Context, serve func(context.Context, *placement.Record) error) error {
	return o.serveWatcher(ctx, &watcher{}, serve)
}

// serveWatcher registers a watcher, and calls serve with a context that ends when the watcher is ended.
func (o *Owned) serveWatcher(
	ctx context.Context, w *watcher, serve func(context.Context, *placement.Record) error,
) error {
	h := o.Host
	record := o.Record()
	ctx, w.end = context.WithCancelCause(ctx)
	defer w.end(nil)
	for _, other := range []context.Context{h.Registry.Lease.Context(), h.Registry.Members.QuorumContext()} {
		defer context.AfterFunc(other, func() { w.end(context.Cause(other)) })()
	}
	defer h.watchers.add(record.ID, w)()

	// The sandbox may have left just before the watcher was added, and then nothing would end the watcher.
	owned, err := h.Registry.Ownership.Own(ctx, record.Key)
	if err != nil {
		return err
	}
	if now := owned.Record(); now.ID != record.ID || now.Epoch != record.Epoch {
		return errHandedOver
	}
	return serve(ctx, owned.Record())
}

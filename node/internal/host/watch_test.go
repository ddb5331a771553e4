package host

import (
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func TestAWatcherThatFallsBehindIsToldSoAndBlocksNoWriter(t *testing.T) {
	var all watchers
	w := &watcher{path: sandbox.Root, changes: make(chan sandbox.Change, watchBacklog+1)}
	defer all.add("id", w)()
	for range 2 * watchBacklog {
		all.send("id", sandbox.Change{Type: "create", Path: sandbox.Root + "/f"})
	}
	for range watchBacklog {
		<-w.changes
	}
	if last := <-w.changes; last.Type != "overflow" || len(w.changes) > 0 {
		t.Errorf("the backlog ends with %+v, and %d more", last, len(w.changes))
	}
}

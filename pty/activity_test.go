package pty

import (
	"strings"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func TestAWatcherSeesTheLastOutputOfACommandThatHasGoneQuiet(t *testing.T) {
	var a Activity
	shows := func(text string) bool { return strings.Contains(string(a.show(t.Context())[0].Data), text) }
	e := a.Begin("exec", "make")
	e.Print(sandbox.Output{Data: []byte(strings.Repeat("line\n", unwatchedBytes) + "before\n")})
	if shows("before") {
		t.Error("output was drawn for nobody")
	}
	defer a.watch()()
	if !shows("before") {
		t.Error("the first watcher does not see the last line")
	}
	e.Print(sandbox.Output{Data: []byte(strings.Repeat("line\n", watchedRate) + "after\n")})
	rig.Eventually(t, "the end of a flood", func() bool { return shows("after") })
}

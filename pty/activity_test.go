package pty

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func TestAWatcherSeesTheLastOutputOfACommandThatHasGoneQuiet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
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
		time.Sleep(time.Second)
		synctest.Wait()
		if !shows("after") {
			t.Error("the end of a flood is not shown after a second")
		}
	})
}

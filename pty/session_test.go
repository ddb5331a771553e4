package pty

import (
	"context"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func TestASessionThatExitsWhileItsProcessIsLookedForIsNotLost(t *testing.T) {
	set := &Set{}
	exited := open(t, set, "exited", "")
	lost := open(t, set, "lost", "")
	exited.Exit(3)
	if exited.Orphan("") || !lost.Orphan("") || !lost.Orphan("") || len(set.Sessions()) != 1 ||
		*exited.Describe().ExitCode != 3 {
		t.Errorf("%+v, %+v", exited.Describe(), lost.Describe())
	}
}

func TestAViewerThatHearsOfAnExitFindsTheSessionEnded(t *testing.T) {
	set := &Set{}
	s := open(t, set, "a", "")
	end := context.CancelFunc(nil)
	end, s.end = s.end, func() {
		if s.feed.End().Ending != nil {
			t.Error("viewers were told first")
		}
		end()
	}
	s.Exit(0)
	if _, err := set.Frames(t.Context(), "a", &sandbox.Position{}); err != nil || s.Running() {
		t.Error(err, s.Describe())
	}
}

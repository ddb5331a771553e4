package pty

import (
	"context"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func TestASessionThatExitsWhileItsProcessIsLookedForIsNotLost(t *testing.T) {
	d := &Set{}
	exited := open(t, d, "exited", "")
	lost := open(t, d, "lost", "")
	exited.Exit(3)
	if exited.Orphan("") || !lost.Orphan("") || !lost.Orphan("") || len(d.Sessions()) != 1 ||
		*exited.Describe().ExitCode != 3 {
		t.Errorf("%+v, %+v", exited.Describe(), lost.Describe())
	}
}

func TestAViewerThatHearsOfAnExitFindsTheSessionEnded(t *testing.T) {
	d := &Set{}
	s := open(t, d, "a", "")
	end := context.CancelFunc(nil)
	end, s.end = s.end, func() {
		if s.feed.End().Ending != nil {
			t.Error("viewers were told first")
		}
		end()
	}
	s.Exit(0)
	if _, err := d.Frames(t.Context(), "a", &sandbox.Position{}); err != nil || s.Running() {
		t.Error(err, s.Describe())
	}
}

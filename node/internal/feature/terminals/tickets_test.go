package terminals

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
)

func TestATicketGivesOnlyItsOwnSessionAndMode(t *testing.T) {
	for _, c := range []struct {
		control bool
		asked   view
		want    string
	}{
		{true, view{sandbox: "box"}, "run controls=true"},
		{true, view{sandbox: "box", mode: "watch"}, "run controls=false"},
		{false, view{sandbox: "box", session: "main"}, "read controls=false"},
		{false, view{sandbox: "box", mode: "control"}, "the ticket is only for watching"},
		{true, view{sandbox: "other"}, "the ticket is for another sandbox"},
		{true, view{sandbox: "box", session: "other"}, `the ticket is for session "main"`},
	} {
		ticket := &auth.Ticket{Key: sandbox.Key{Name: "box"}, Session: "main", Control: c.control}
		caller, granted, err := redeem(auth.Caller{Ticket: ticket}, c.asked)
		got := fmt.Sprint(strings.Join(caller.Scopes, ","), " controls=", granted.controls())
		if err != nil {
			got = err.Error()
		}
		if got != c.want {
			t.Errorf("%+v gives %q; want %q", c.asked, got, c.want)
		}
	}
}

func TestARevocationEndsOnlyTheViewersWithOldTickets(t *testing.T) {
	var ended []string
	viewer := func(name string, pass sandbox.Pass) *attachedViewer {
		return &attachedViewer{pass: pass, end: func(error) { ended = append(ended, name) }}
	}
	now := sandbox.Pass{SandboxID: "id", Ticket: true, Revocations: 1}
	r := &relay{viewers: map[*attachedViewer]struct{}{
		viewer("token", sandbox.Pass{SandboxID: "id"}):                    {},
		viewer("old ticket", sandbox.Pass{SandboxID: "id", Ticket: true}): {},
		viewer("new ticket", now):                                         {},
	}}
	new(Viewers).checkPasses(r, now)
	if !slices.Equal(ended, []string{"old ticket"}) {
		t.Errorf("%q were ended", ended)
	}
}

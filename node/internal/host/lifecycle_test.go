package host

import "testing"

func TestEveryPhaseAnswersAUseAndAHalt(t *testing.T) {
	for p := asleep; p <= failed; p++ {
		for _, e := range []event{use, halt} {
			next := transitions[p][e]
			busy := p == starting || p == stopping
			switch {
			case next.do == nothing:
				t.Errorf("phase %d ignores event %d", p, e)
			case busy != (next == transition{p, wait}):
				t.Errorf("event %d in phase %d gives %v; want a wait exactly during a start or a stop", e, p, next)
			case next.do == proceed && p != running:
				t.Errorf("a request proceeds in phase %d", p)
			}
		}
	}
}

func TestASandboxWakesAgainAfterAFailureAndRunsOnAfterACancelledStop(t *testing.T) {
	p := asleep
	for i, step := range []struct {
		event event
		want  transition
	}{
		{use, transition{starting, start}},
		{broke, transition{failed, nothing}},
		{use, transition{starting, start}},
		{succeeded, transition{running, nothing}},
		{halt, transition{stopping, shutDown}},
		{cancelled, transition{running, nothing}},
		{halt, transition{stopping, shutDown}},
		{succeeded, transition{asleep, nothing}},
		{halt, transition{stopping, shutDown}},
	} {
		if got := transitions[p][step.event]; got != step.want {
			t.Fatalf("step %d gave %v, want %v", i, got, step.want)
		}
		p = step.want.to
	}
}

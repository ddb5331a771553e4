package placement

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// newIdleLease returns a lease that is connected to nothing, on the fake clock of a synctest bubble.
func newIdleLease(t *testing.T) *Lease {
	boot := time.Now().Add(-time.Hour)
	p := &process{
		cfg: Config{Node: Node{ID: "self"}, Log: slog.New(slog.DiscardHandler)},
		now: func() time.Duration { return time.Since(boot) },
	}
	p.ctx, p.stop = context.WithCancelCause(t.Context())
	client := newLeaderClient(p, nil)
	return newLease(p, client, newLocalCopy(p, client))
}

// grant is the leader's answer to a request that was sent at the given time.
func grant(session uint64, asked time.Duration) leaseAnswer {
	return leaseAnswer{renewal: renewal{Outcome: state.Outcome{Session: session}}, asked: asked}
}

// startWaiting returns a channel that gets the result of waiting for the present lease to be valid.
func startWaiting(t *testing.T, l *Lease) <-chan error {
	result := make(chan error, 1)
	owning := l.Context()
	go func() { result <- l.await(t.Context(), owning) }()
	synctest.Wait()
	return result
}

func TestALeaseRunsFromItsRequestAndNotFromItsAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newIdleLease(t)
		asked := l.now()
		time.Sleep(time.Second)
		l.extend(grant(7, asked))
		// A delayed answer to an earlier request must not shorten the lease.
		l.extend(grant(7, asked-time.Second))

		time.Sleep(leaseTerm - time.Second - time.Nanosecond)
		if !l.Valid() {
			t.Error("the lease lapsed before its term")
		}
		time.Sleep(time.Nanosecond)
		if l.Valid() {
			t.Error("the lease outlasted its term")
		}
	})
}

func TestWorkWaitsThroughALapseAndContinuesAfterARenewal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newIdleLease(t)
		l.extend(grant(7, l.now()))
		time.Sleep(leaseTerm + time.Second)
		result := startWaiting(t, l)
		if len(result) > 0 {
			t.Fatalf("work did not wait during the lapse: %v", <-result)
		}
		l.extend(grant(7, l.now()))
		if err := <-result; err != nil || l.Lapses() != 1 {
			t.Errorf("after the renewal: %v, with %d lapses; want no error and 1 lapse", err, l.Lapses())
		}
	})
}

func TestANewLeaseDoesNotReviveTheWorkOfARevokedLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newIdleLease(t)
		l.extend(grant(7, l.now()))
		revoked := l.Context()
		l.end()
		l.extend(grant(8, l.now()))
		if err := l.await(t.Context(), revoked); !errors.Is(err, sandbox.StaleOwner) {
			t.Errorf("work under the revoked lease got %v, want stale_owner", err)
		}
		if err := l.await(t.Context(), l.Context()); err != nil {
			t.Errorf("work under the new lease got %v", err)
		}
	})
}

func TestWorkStopsWaitingWhenTheNodeIsCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newIdleLease(t)
		l.extend(grant(7, l.now()))
		time.Sleep(leaseTerm)
		result := startWaiting(t, l)
		l.client.noteCutOff()
		if err := <-result; err != errCutOff {
			t.Errorf("got %v, want %v", err, errCutOff)
		}
		l.noteAnswer(grant(7, l.now()))
		if err := l.client.quorumContext().Err(); err != nil {
			t.Errorf("the node is still cut off after an answer: %v", err)
		}
	})
}

func TestTheLocalCopyIsFreshOnlyOnceItHasCaughtUpAndOnlyForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		local := newIdleLease(t).local
		local.noteCurrent(1, local.now()+freshFor)
		// Later news must not move the goal before the copy has reached it.
		local.noteCurrent(2, local.now()+2*freshFor)
		if local.Fresh() {
			t.Error("the copy is fresh at version 0, although the leader has version 1")
		}
		change := state.Change{SetPolicy: &state.SetPolicy{Namespace: "acme", Policy: Policy{MaxSandboxes: 3}}}
		local.apply(state.Update{Changes: []state.Change{change}})
		if !local.Fresh() {
			t.Error("the copy is not fresh at version 1")
		}
		time.Sleep(freshFor)
		if local.Fresh() {
			t.Errorf("the copy is still fresh after %v without contact", freshFor)
		}
	})
}

func TestCallsToAPeerAreCutWhenItLosesItsLeaseButNotWhenItLeavesCleanly(t *testing.T) {
	for name, c := range map[string]struct {
		next Node
		cut  bool
	}{
		"renewed":   {Node{Session: 1, Live: true}, false},
		"left":      {Node{Session: 1, Leaving: true}, false},
		"revoked":   {Node{Session: 1}, true},
		"restarted": {Node{Session: 2, Live: true}, true},
		"removed":   {Node{}, true},
	} {
		leases := peerLeases{byNode: map[string]*peerLease{}}
		leases.update(map[string]Node{"peer": {Session: 1, Live: true}})
		calls := leases.context("peer")
		leases.update(map[string]Node{"peer": c.next})
		if cut := calls.Err() != nil; cut != c.cut {
			t.Errorf("%s: calls were cut: %v, want %v", name, cut, c.cut)
		}
	}
}

func TestRecentPlacementsCountForLessAsTimePasses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		leases := peerLeases{byNode: map[string]*peerLease{}}
		leases.update(map[string]Node{"peer": {Session: 1, Live: true}})
		for range 4 {
			leases.notePlaced("peer")
		}
		for _, want := range []float64{4, 2, 1, 0} {
			if got := leases.recentlyPlaced("peer"); got != want {
				t.Errorf("the count is %v, want %v", got, want)
			}
			time.Sleep(11 * time.Second)
		}
	})
}

func TestNewsOfAnEarlierLeaderIsIgnoredAndANewLeaderCutsTheCalls(t *testing.T) {
	var belief leaderBelief
	belief.init(t.Context())
	belief.believe(leaderTerm{"b", 5})
	_, calls := belief.get()
	if belief.believe(leaderTerm{"a", 4}) || belief.believe(leaderTerm{"", 6}) || calls.Err() != nil {
		t.Error("stale or empty news changed the belief")
	}
	belief.believe(leaderTerm{"c", 6})
	if leader, _ := belief.get(); leader.ID != "c" || calls.Err() == nil {
		t.Errorf("the leader is %q and the old calls have error %v; want c, and the calls cut", leader.ID, calls.Err())
	}
}

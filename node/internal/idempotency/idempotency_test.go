package idempotency

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/placement"
)

var mebibyte = strings.Repeat("x", 1<<20-answerOverhead)

// keep stores answers of 1 MiB, under the nonces NAMESPACE-0 and on.
func (a *cache) keep(namespace string, count int) {
	a.namespaces[namespace] = &namespaceAnswers{running: count}
	for i := range count {
		e := &entry{nonce: fmt.Sprint(namespace, "-", i), done: make(chan struct{})}
		a.entries[e.nonce] = e
		a.finish(placement.IdempotencyKey{Namespace: namespace}, e, answer{Result: &sandbox.Result{Stdout: mebibyte}})
	}
}

func TestPastTheirLimitsTheOldestAnswersOfTheLargestNamespacesAreLost(t *testing.T) {
	a := newCache()
	want := func(nonce string, wanted error) {
		t.Helper()
		kept, err := a.await(t.Context(), nonce)
		if !errors.Is(err, wanted) || err == nil && kept.Result.Stdout != mebibyte {
			t.Errorf("%s: %v; want %v", nonce, err, wanted)
		}
	}
	a.keep("small", 1)
	a.keep("a", 65)
	want("a-0", sandbox.OutcomeUnknown)
	want("a-1", nil)

	for _, namespace := range []string{"b", "c", "d", "e"} {
		a.keep(namespace, 64)
	}
	want("a-1", sandbox.OutcomeUnknown)
	want("a-64", nil)
	want("small-0", nil)
	if a.bytes != maxBytes {
		t.Errorf("the answers take %d bytes", a.bytes)
	}
}

func TestARunningRequestCountsAgainstTheLimitAndOnlyItsAnswerExpires(t *testing.T) {
	c := newCache()
	key := placement.IdempotencyKey{Namespace: "a", Nonce: "first"}
	e, _ := c.begin(key, 1)
	c.Expire(time.Now().Add(time.Hour))
	if _, err := c.begin(placement.IdempotencyKey{Namespace: "a"}, 1); !errors.Is(err, sandbox.Overloaded) {
		t.Errorf("a second request gave %v", err)
	}
	c.finish(key, e, answer{Exited: &sandbox.ExecResult{Stdout: "hi"}})
	c.Expire(time.Now().Add(keepFor / 2))
	if kept, err := c.await(t.Context(), "first"); err != nil || kept.Exited.Stdout != "hi" {
		t.Errorf("before it expired: %+v, %v", kept, err)
	}
	c.Expire(time.Now().Add(2 * keepFor))
	if _, err := c.await(t.Context(), "first"); err != errLost || c.bytes != 0 || len(c.namespaces) != 0 {
		t.Errorf("after it expired: %v, with %d bytes", err, c.bytes)
	}
}

func TestAReplayHasAllTheOutputWhetherOrNotItStreams(t *testing.T) {
	var streamed sandbox.Capture
	streamed.Add(sandbox.Output{Data: []byte("hi")})
	kept := answerOf(op.Finished{Result: &sandbox.Result{}}, &streamed)
	var got []string
	for _, stream := range []bool{true, false} {
		kept.replay(stream, func(e op.Event) error {
			if e.Output != nil {
				got = append(got, "output:"+string(e.Output.Data))
			} else {
				got = append(got, "answer:"+e.Answer.(op.Finished).Result.Stdout)
			}
			return nil
		})
	}
	if fmt.Sprint(got) != "[output:hi answer: answer:hi]" {
		t.Errorf("got %v", got)
	}
}

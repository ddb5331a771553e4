package idempotency

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement"
)

var mebibyte = strings.Repeat("x", 1<<20-answerOverhead)

// keep stores answers of 1 MiB, under the nonces NAMESPACE-0 and on.
func (a *Answers) keep(namespace string, count int) {
	a.namespaces[namespace] = &namespaceAnswers{running: count}
	for i := range count {
		e := &entry{nonce: fmt.Sprint(namespace, "-", i), done: make(chan struct{})}
		a.entries[e.nonce] = e
		a.finish(placement.IdempotencyKey{Namespace: namespace}, e, answer{Result: &sandbox.Result{Stdout: mebibyte}})
	}
}

func TestPastTheirLimitsTheOldestAnswersOfTheLargestNamespacesAreLost(t *testing.T) {
	a := &Answers{entries: map[string]*entry{}, namespaces: map[string]*namespaceAnswers{}}
	want := func(nonce string, wanted error) {
		t.Helper()
		if kept, err := a.await(
			t.Context(),
			"",
			nonce,
		); !errors.Is(err, wanted) ||
			err == nil && kept.Result.Stdout != mebibyte {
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

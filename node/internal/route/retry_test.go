package route

import (
	"cmp"
	"context"
	"fmt"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/host"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

func TestARequestIsSentAgainOnlyIfItCannotRunTwice(t *testing.T) {
	const again, unknown, interrupted = sandbox.Code(""), sandbox.OutcomeUnknown, sandbox.Interrupted
	check := func(name string, traits op.Traits, d delivery, failure error, want sandbox.Code) {
		d.request.Op = &op.Operation{Traits: traits}
		got := again
		if err := d.mayRetry(failure); err != nil {
			got = sandbox.Public(err).Code
		}
		if got != want {
			t.Errorf("%s gives %q; want %q", name, got, want)
		}
	}
	change := op.Traits{}
	check("a change whose answer is lost", change, delivery{}, errNoAnswer, unknown)
	check("a change that a stale owner refused", change, delivery{}, sandbox.StaleOwner.Errorf("not mine"), again)
	check("a change that was never sent", change, delivery{}, mesh.ErrUnsent, again)

	keyed := op.Request{Envelope: op.Envelope{IdempotencyKey: "k"}}
	check("a change with a key", change, delivery{request: keyed}, errNoAnswer, again)
	check("the same, half answered", change, delivery{request: keyed, answered: true}, errNoAnswer, unknown)

	read := op.Traits{Reads: true}
	check("a read", read, delivery{}, errNoAnswer, again)
	check("a read that is half answered", read, delivery{answered: true}, errNoAnswer, interrupted)

	upload := op.Traits{Retry: op.RetryUntilBodySent}
	check("an upload that was partly sent", upload, delivery{body: &body{spent: true}}, errNoAnswer, interrupted)
	check("an upload that was all sent", upload, delivery{body: &body{sent: true}}, errNoAnswer, unknown)

	connection := op.Traits{Retry: op.RetryUntilStarted}
	check("a connection that has not started", connection, delivery{}, errNoAnswer, again)
	check("a connection that has started", connection, delivery{started: true}, errNoAnswer, unknown)

	check("an endless stream", op.Traits{Retry: op.RetryAlways}, delivery{answered: true}, errNoAnswer, again)
	resumable := op.Traits{Reads: true, Retry: op.RetryByCaller}
	check("a stream that its caller resumes", resumable, delivery{started: true}, errNoAnswer, interrupted)
}

var endless = op.Define(op.Traits{Name: "endless", Scope: "read", Retry: op.RetryAlways}, op.Steps[string, string]{
	AfterResume: func(in string) string { return "gap in " + in },
	OnHost:      func(context.Context, *host.Host, *op.Call[string, string]) error { return nil },
})

func TestASecondStartBecomesAGapInAnEndlessStreamAndIsHiddenOtherwise(t *testing.T) {
	for operation, want := range map[*op.Operation]string{
		endless.Operation:  "[started gap in files]",
		anything.Operation: "[started]",
	} {
		var got []any
		d := &delivery{request: op.Request{Op: operation, Input: new("files")}}
		d.emit = func(e op.Event) error {
			got = append(got, cmp.Or(e.Answer, "started"))
			return nil
		}
		d.passOn(op.Event{Started: true})
		d.passOn(op.Event{Started: true})
		if fmt.Sprint(got) != want {
			t.Errorf("the caller of %s got %v; want %s", operation.Name, got, want)
		}
	}
}

package op

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/codec"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/host"
)

func handledOnHost[In, Out any](context.Context, *host.Host, *Call[In, Out]) error { return nil }

func TestAnIncompleteDefinitionDoesNotRegister(t *testing.T) {
	onHost := Steps[None, None]{OnHost: handledOnHost[None, None]}
	owned := Steps[None, None]{Owned: func(context.Context, *host.Owned, *Call[None, None]) error { return nil }}
	both := Steps[None, None]{OnHost: onHost.OnHost, Owned: owned.Owned}
	for _, c := range []struct {
		traits Traits
		steps  Steps[None, None]
		want   string
	}{
		{Traits{Name: "a"}, onHost, "needs a scope"},
		{Traits{Scope: auth.Read}, onHost, "needs a name of its own"},
		{Traits{Name: count.Name, Scope: auth.Read}, onHost, "needs a name of its own"},
		{Traits{Name: "a", Scope: auth.Read}, Steps[None, None]{}, "needs a handler"},
		{Traits{Name: "a", Scope: auth.Read}, both, "needs a handler"},
		{Traits{Name: "a", Scope: auth.Read, WithoutSandbox: true}, owned, "must be OnHost"},
		{Traits{Name: "a", Scope: auth.Read, WhenMissing: CreateWithSettings}, owned, "needs Settings and FromRecord"},
		{Traits{Name: "a", Scope: auth.Read, Retry: RetryAlways}, owned, "needs AfterResume"},
	} {
		got := func() (message any) {
			defer func() { message = recover() }()
			Define(c.traits, c.steps)
			return nil
		}()
		if !strings.Contains(fmt.Sprint(got), c.want) {
			t.Errorf("%+v gives %v; want a panic that says %q", c.traits, got, c.want)
		}
	}
	if _, err := Find("a"); !errors.Is(err, sandbox.Invalid) {
		t.Errorf("an operation that was refused can be found: %v", err)
	}
}

// count prints its body, and answers with each number below its input.
var count = Define(Traits{Name: "count", Scope: auth.Write, OrScope: auth.Run}, Steps[int, []int]{
	Authorize: func(_ auth.Caller, _ string, in int) error {
		if in < 0 {
			return sandbox.Forbidden.Errorf("negative")
		}
		return nil
	},
	OnHost: func(_ context.Context, _ *host.Host, call *Call[int, []int]) error {
		call.Start()
		io.Copy(call, call.Body)
		call.Print(sandbox.Output{Data: fmt.Append(nil, "stream=", call.Stream)})
		for i := range call.In {
			call.Answer([]int{i})
		}
		return sandbox.Interrupted.Errorf("the end")
	},
})

// overTheWire encodes the input and the answers, as the router does for another node.
type overTheWire struct{}

func (overTheWire) Do(ctx context.Context, r Request, body io.Reader, emit Emit) (err error) {
	encoded, _ := codec.Marshal(r.Input)
	if r.Input, err = r.Op.DecodeInput(encoded); err != nil {
		return err
	}
	relay := func(e Event) error {
		if e.Answer != nil {
			encoded, _ := codec.Marshal(e.Answer)
			e.Answer, _ = r.Op.DecodeAnswer(encoded)
		}
		return emit(e)
	}
	return Exchange{Request: r, Body: body, Emit: relay}.Handle(ctx, nil)
}

func TestEachKindOfEventReachesItsStreamWithItsType(t *testing.T) {
	var seen []string
	note := func(what ...any) error {
		seen = append(seen, fmt.Sprint(what...))
		return nil
	}
	last, err := count.Stream(t.Context(), At(overTheWire{}, "box"), 2, Streams[[]int]{
		Body:    strings.NewReader("body"),
		Started: func() error { return note("started") },
		Data:    WriterFunc(func(data []byte) error { return note(string(data)) }),
		Output:  func(output sandbox.Output) error { return note(string(output.Data)) },
		Answer:  func(answer []int) error { return note(answer) },
	})
	if want := []string{"started", "body", "stream=true", "[0]", "[1]"}; !slices.Equal(seen, want) {
		t.Errorf("the streams got %q; want %q", seen, want)
	}
	if !slices.Equal(last, []int{1}) || !errors.Is(err, sandbox.Interrupted) {
		t.Errorf("the call returned %v, %v; want the last answer together with the error", last, err)
	}
}

func TestACallerNeedsTheScopeOrItsAlternativeAndMustPassTheOwnCheck(t *testing.T) {
	for _, c := range []struct {
		scope, onlySandbox string
		input              int
		allowed            bool
	}{
		{auth.Write, "", 1, true},
		{auth.Run, "box", 1, true},
		{auth.Read, "", 1, false},
		{auth.Run, "other", 1, false},
		{auth.Write, "", -1, false},
	} {
		var caller auth.Caller
		caller.Scopes = []string{c.scope}
		caller.Sandbox = c.onlySandbox
		r := Request{Op: count.Operation, Input: &c.input, Envelope: At(nil, "box").Envelope}
		if err := r.Authorize(caller); (err == nil) != c.allowed {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestARequestWithATicketOrForAnExistingSandboxCreatesNothing(t *testing.T) {
	creating := &Operation{Traits: Traits{WhenMissing: CreateOnFirstUse}}
	if !(Request{Op: creating}).Creates() {
		t.Error("a first use does not create its sandbox")
	}
	for _, r := range []Request{
		{Op: count.Operation},
		{Op: creating, Envelope: Envelope{Existing: true}},
		{Op: creating, Envelope: Envelope{Pass: sandbox.Pass{SandboxID: "id"}}},
	} {
		if r.Creates() {
			t.Errorf("%+v creates its sandbox", r)
		}
	}
}

var run = Define(Traits{Name: "run", Scope: auth.Run}, Steps[sandbox.Run, Finished]{
	Code:   func(in *sandbox.Run) Code { return Code{Run: in} },
	OnHost: handledOnHost[sandbox.Run, Finished],
})

// A retry may reach a cluster just after its upgrade, and must then match the key that the earlier release stored.
func TestAnIdempotencyKeyIsHashedAsInTheFirstRelease(t *testing.T) {
	target := At(nil, "box").WithIdempotencyKey("k")
	target.Key.Namespace = "acme"
	code := sandbox.Run{Code: "1"}
	got := Request{Op: run.Operation, Input: &code, Envelope: target.Envelope}.Keyed()
	key := sha256.Sum256([]byte(`[{"namespace":"acme","name":"box"},"k"]`))
	request := sha256.Sum256([]byte(`["run",{"code":"1"},{"set":{}},null]`))
	if got.Hash != key || got.Request != request || !run.Finishes {
		t.Errorf("the entry is %+v", got)
	}
}

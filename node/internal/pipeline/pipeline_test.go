package pipeline

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/host"
	"github.com/sandbar-edge/sandbar/node/internal/languages"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// A sample is the input of an operation that has every step which the pipeline reads.
type sample struct {
	code     op.Code
	settings sandbox.Patch
	audit    op.Audit
}

var sampleOp = op.Define(op.Traits{Name: "sample", Scope: auth.Write}, op.Steps[sample, op.None]{
	Code:     func(in *sample) op.Code { return in.code },
	Settings: func(in *sample) *sandbox.Patch { return &in.settings },
	Audit:    func(in sample) op.Audit { return in.audit },
	OnHost:   func(context.Context, *host.Host, *op.Call[sample, op.None]) error { return nil },
})

func (in sample) request() op.Request {
	return op.Request{Op: sampleOp.Operation, Input: &in, Envelope: op.At(nil, "box").Envelope}
}

func TestBadInputIsRefusedWhicheverOperationCarriesIt(t *testing.T) {
	table, err := languages.Load("")
	if err != nil {
		t.Fatal(err)
	}
	badName := sample{}.request()
	badName.Key.Name = "a\nb"
	badKey := sample{}.request()
	badKey.IdempotencyKey = "é"
	for cause, r := range map[string]op.Request{
		"control characters": badName,
		"Idempotency-Key":    badKey,
		"klingon":            sample{code: op.Code{Run: &sandbox.Run{Language: "klingon"}}}.request(),
		"whole program":      sample{code: op.Code{Run: &sandbox.Run{Language: "c", Context: "x"}}}.request(),
		"argv":               sample{code: op.Code{Exec: &sandbox.Exec{}}}.request(),
		"sleepAfter":         sample{settings: sandbox.Patch{Set: sandbox.Spec{SleepAfter: "soon"}}}.request(),
	} {
		if err := validate(r, table); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v; want an error about %s", err, cause)
		}
	}
	run := &sandbox.Run{Language: "PY"}
	if err := validate(sample{code: op.Code{Run: run}}.request(), table); err != nil || run.Language != "python" {
		t.Errorf("an alias became %q, %v", run.Language, err)
	}
}

func TestThePublicLabelNeedsTheScopeRunInAnyOperation(t *testing.T) {
	public := sample{settings: sandbox.Patch{Set: sandbox.Spec{Labels: map[string]string{sandbox.PublicLabel: "true"}}}}
	var caller auth.Caller
	caller.Scopes = []string{auth.Write}
	if err := checkScopes(caller, sample{}.request()); err != nil {
		t.Error(err)
	}
	if err := checkScopes(caller, public.request()); !errors.Is(err, sandbox.Forbidden) {
		t.Errorf("a token that may only write got %v", err)
	}
	caller.Scopes = append(caller.Scopes, auth.Run)
	if err := checkScopes(caller, public.request()); err != nil {
		t.Error(err)
	}
}

func TestATokenForOneSandboxCanSetNeitherItsNetworkNorItsDeletion(t *testing.T) {
	c := &Client{}
	c.Scopes = []string{auth.Write}
	c.Sandbox = "box"
	for _, patch := range []sandbox.Patch{
		{Set: sandbox.Spec{Network: &sandbox.Network{}}},
		{Extend: &sandbox.Network{}},
		{Set: sandbox.Spec{DeleteAfter: "1s"}},
	} {
		if err := c.authorize(t.Context(), sample{settings: patch}.request()); !errors.Is(err, sandbox.Forbidden) {
			t.Errorf("%+v: %v", patch, err)
		}
	}
}

func TestAnAuditEventHasContentOnlyWhereThatMayBeStored(t *testing.T) {
	r := sample{
		code:     op.Code{Exec: &sandbox.Exec{Argv: []string{"ls", "private"}}},
		settings: sandbox.Patch{Set: sandbox.Spec{Env: map[string]string{"KEY": "secret"}}},
		audit:    op.Audit{Target: "a/path"},
	}.request()

	full := describe(r, "ok", true)
	if full.Target != "a/path" || full.Code != `["ls","private"]` || string(full.Settings) != `{"env":{"KEY":"***"}}` {
		t.Errorf("inside the jurisdiction, the event is %+v with settings %s", full, full.Settings)
	}
	abroad := describe(r, "ok", false)
	if abroad.Target+abroad.Code != "" || abroad.Settings != nil || abroad.CodeHash != full.CodeHash {
		t.Errorf("outside the jurisdiction, the event is %+v", abroad)
	}
	refused := describe(r, string(sandbox.Forbidden), true)
	if refused.Code != "" || refused.Settings != nil || refused.Target != "a/path" {
		t.Errorf("for a caller who was refused, the event is %+v", refused)
	}
	port := sample{audit: op.Audit{Target: "8080", NotContent: true}}.request()
	if got := describe(port, "ok", false).Target; got != "8080" {
		t.Errorf("a target that is not content became %q", got)
	}
}

func TestReadsAndShedRequestsAreNotAudited(t *testing.T) {
	read := sample{}.request()
	read.Op = new(*read.Op)
	read.Op.Reads = true
	skipped := sample{audit: op.Audit{Skip: true}}.request()
	shed := isAudited(sample{}.request(), sandbox.Overloaded.Errorf("busy"))
	if isAudited(read, nil) || isAudited(skipped, nil) || shed {
		t.Error("an event would be written")
	}
	if !isAudited(sample{}.request(), sandbox.Forbidden.Errorf("no")) {
		t.Error("a refusal would leave no event")
	}
}

func TestTheOutcomeSaysHowTheCodeEnded(t *testing.T) {
	timedOut := &sandbox.ExecResult{ExitCode: 137, Exit: sandbox.Exit{TimedOut: true}}
	for want, got := range map[string]string{
		"ok":                 outcomeOf(op.Finished{Exited: &sandbox.ExecResult{}}, nil),
		"failed":             outcomeOf(op.Finished{Exited: &sandbox.ExecResult{ExitCode: 1}}, nil),
		sandbox.RunTimeout:   outcomeOf(op.Finished{Exited: timedOut}, nil),
		sandbox.RunCancelled: outcomeOf(op.Finished{}, context.Canceled),
		"outcome_unknown":    outcomeOf(op.Finished{Exited: timedOut}, sandbox.OutcomeUnknown.Errorf("lost")),
	} {
		if got != want {
			t.Errorf("got %q; want %q", got, want)
		}
	}
}

func TestANamespaceCannotHoldMoreBodiesThanItsLimit(t *testing.T) {
	p := &Pipeline{}
	clientOf := func(namespace string) *Client {
		c := p.As(auth.Caller{})
		c.Namespace = namespace
		return c
	}
	nothing := func() error { return nil }
	err := clientOf("a").HoldBody(maxBodyBytesInNamespace, func() error {
		if err := clientOf("a").HoldBody(1, nothing); !errors.Is(err, sandbox.Overloaded) {
			t.Errorf("a body past the limit got %v", err)
		}
		return clientOf("b").HoldBody(1<<20, nothing)
	})
	if err := cmp.Or(err, clientOf("a").HoldBody(maxBodyBytesInNamespace, nothing)); err != nil {
		t.Error(err)
	}
}

// Package op is the typed definition of an operation on a sandbox.
//
// A feature package declares each of its operations once, with Define. The definition holds everything that the
// rest of the node needs to know: the types of the input and the output, the scope that a caller needs, the
// validation, what is audited, and the handler. The pipeline and the router read the definition, so neither of them
// names any operation.
//
// A door calls an operation through Typed.Call or Typed.Stream. Those turn the input into a Request, which is plain
// data that can be sent to the sandbox's owner, and they turn the Events that come back into typed answers.
package op

import (
	"context"
	"fmt"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/host"
	"github.com/sandbar-edge/sandbar/placement"
)

// Traits are the facts about an operation that do not depend on its input. Name and Scope are required.
type Traits struct {
	// Name identifies the operation between nodes, in metrics, in traces and in the audit log.
	Name string
	// Scope is what the caller's token needs for the sandbox. OrScope, if set, is accepted in its place.
	Scope, OrScope string

	// Reads says that the operation changes nothing. It is therefore not audited, and it is safe to repeat.
	Reads bool
	// Frees says that the operation only ends or removes something, so a full disk must not stop it.
	Frees bool
	// Deletes says that the operation deletes its sandbox, even a sandbox that no node is able to own.
	Deletes bool
	// Interactive says that the operation stores nothing itself and that a person waits for it. It therefore does
	// not wait for the leader to refresh the namespace's storage quota.
	Interactive bool
	// WithoutSandbox says that the operation names no sandbox, and runs on the node where it entered.
	WithoutSandbox bool
	// ManyAnswers says that answers come over time, so the owner sends each one at once.
	ManyAnswers bool

	WhenMissing WhenMissing
	Retry       Retry
}

// WhenMissing says what happens if the sandbox does not exist.
type WhenMissing int

const (
	// Fail answers with sandbox_not_found.
	Fail WhenMissing = iota
	// CreateOnFirstUse creates the sandbox with the namespace's default spec, and then goes on.
	CreateOnFirstUse
	// CreateWithSettings creates the sandbox with the operation's Settings. FromRecord then gives the answer.
	CreateWithSettings
	// Succeed does nothing.
	Succeed
)

// Retry says when a request may be sent again after its owner has stopped answering. Whatever it says, a request is
// sent again if no node started it, if it only reads, or if it has an idempotency key.
type Retry int

const (
	// RetryNever answers with outcome_unknown.
	RetryNever Retry = iota
	// RetryUntilAnswered is for an operation that has the same effect however often it is repeated.
	RetryUntilAnswered
	// RetryUntilBodySent is for an upload, which changes nothing until the owner has all of it.
	RetryUntilBodySent
	// RetryUntilStarted is for a connection, which is harmless until the caller can send bytes through it.
	RetryUntilStarted
	// RetryAlways is for an endless stream. It goes on at the next owner, after the answer from AfterResume.
	RetryAlways
	// RetryByCaller ends a stream that has started with "interrupted", since only its caller knows where to go on.
	RetryByCaller
)

// Steps are the parts of an operation that work on its input. Each is optional, but there must be a handler.
type Steps[In, Out any] struct {
	// Validate refuses bad input, and may normalise it. It runs on the node where the request enters.
	Validate func(in *In) error
	// Authorize makes any check that is needed beyond the Scope. Name is the sandbox's.
	Authorize func(c auth.Caller, name string, in In) error
	// Audit says what the audit event names, beside the sandbox.
	Audit func(in In) Audit
	// Code points to the code or the command in the input. The pipeline validates it, holds it to the namespace's
	// policy, and records it in the audit log.
	Code func(in *In) Code
	// Settings points to the changes that the input makes to a spec. The pipeline validates them, checks that the
	// caller may make them, and records them in the audit log.
	Settings func(in *In) *sandbox.Patch
	// SkipsRateLimit exempts a request from the namespace's requestsPerSecond.
	SkipsRateLimit func(in In) bool
	// AfterResume gives the answer that tells the caller of a gap in a stream that has RetryAlways.
	AfterResume func(in In) Out
	// FromRecord answers from the sandbox's record alone. It is used for a sandbox that the request has just
	// created, and for a read of a sandbox that has no owner.
	FromRecord func(h *host.Host, record *placement.Record, created bool) Out

	// Awake is the handler of an operation that wakes its sandbox.
	Awake func(ctx context.Context, s *host.Awake, call *Call[In, Out]) error
	// Owned is the handler of an operation that wakes nothing. If there is an Awake handler too, Owned runs first,
	// and returns ErrNeedsWaking to pass the request on.
	Owned func(ctx context.Context, s *host.Owned, call *Call[In, Out]) error
	// OnHost is the handler of an operation that has no sandbox, or that deals with ownership itself.
	OnHost func(ctx context.Context, h *host.Host, call *Call[In, Out]) error
}

// None is the input or the output of an operation that has none.
type None struct{}

// Audit is an operation's own part of its audit event.
type Audit struct {
	// Target is what the operation acts on, such as a path.
	Target string
	// NotContent says that Target is no user's data, so a node outside the sandbox's jurisdiction may record it.
	NotContent bool
	// Skip leaves the request out of the audit log.
	Skip bool
}

// AuditInput is the Audit step of an operation whose whole input is its target, such as a path or an ID.
func AuditInput(target string) Audit { return Audit{Target: target} }

// Code is a run or a command. At most one field is set.
type Code struct {
	Run  *sandbox.Run
	Exec *sandbox.Exec
}

// Finished is the output of an operation that runs code to its end. It has either a Result or an Exited.
// The pipeline meters and audits this answer before the caller gets it, and keeps it for an idempotency key.
type Finished struct {
	Result *sandbox.Result     `json:"result,omitempty"`
	Exited *sandbox.ExecResult `json:"exited,omitempty"`
	// Changed is for the owner's audit log, and is not sent to other nodes.
	Changed host.Changed `json:"-"`
}

// An Operation is a definition without its types, as the pipeline and the router see it.
type Operation struct {
	Traits
	// Finishes says that the output is a Finished.
	Finishes bool
	// AnswersFromRecord says that there is a FromRecord step.
	AnswersFromRecord bool

	steps untypedSteps
}

// Typed is a definition with its types, as a door sees it.
type Typed[In, Out any] struct{ *Operation }

// defined has every operation by its name. It changes only while packages are initialised.
var defined = map[string]*Operation{}

// Define declares an operation. Call it to initialise a package-level variable. It panics if the definition is
// incomplete, so such a mistake stops every test, and never reaches a running node.
func Define[In, Out any](traits Traits, steps Steps[In, Out]) Typed[In, Out] {
	if mistake := findMistake(traits, steps); mistake != "" {
		panic(fmt.Sprintf("operation %q %s", traits.Name, mistake))
	}
	_, finishes := any(new(Out)).(*Finished)
	operation := &Operation{
		Traits:            traits,
		Finishes:          finishes,
		AnswersFromRecord: steps.FromRecord != nil,
		steps:             steps,
	}
	defined[traits.Name] = operation
	return Typed[In, Out]{operation}
}

func findMistake[In, Out any](traits Traits, steps Steps[In, Out]) string {
	hasSandboxHandler := steps.Awake != nil || steps.Owned != nil
	switch {
	case traits.Name == "" || defined[traits.Name] != nil:
		return "needs a name of its own"
	case traits.Scope == "":
		return "needs a scope"
	case hasSandboxHandler == (steps.OnHost != nil):
		return "needs a handler: Awake, Owned, both of those, or OnHost"
	case traits.WithoutSandbox && steps.OnHost == nil:
		return "has no sandbox, so its handler must be OnHost"
	case traits.WhenMissing == CreateWithSettings && (steps.Settings == nil || steps.FromRecord == nil):
		return "creates its sandbox with settings, so it needs Settings and FromRecord"
	case traits.Retry == RetryAlways && steps.AfterResume == nil:
		return "resumes at the next owner, so it needs AfterResume"
	}
	return ""
}

// Find returns the operation that another node has named.
func Find(name string) (*Operation, error) {
	operation := defined[name]
	if operation == nil {
		return nil, sandbox.Invalid.Errorf("the sandbox's node has no operation %.80q; upgrade that node", name)
	}
	return operation, nil
}

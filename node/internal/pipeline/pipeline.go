// Package pipeline has the steps that every operation passes, whichever door it came through.
//
// On the node where a request enters, Client.Do validates it, authorises it, applies the namespace's limits, and gives
// it to the router. On the node that owns the sandbox, the executor drops repeats, applies the namespace's code policy,
// runs the operation's handler, and then meters and audits the request.
//
// No step names an operation. Each step reads what it needs from the operation's definition; see package op.
package pipeline

import (
	"context"
	"io"
	"log/slog"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/internal/share"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/codepolicy"
	"github.com/sandbar-edge/sandbar/node/internal/gate"
	"github.com/sandbar-edge/sandbar/node/internal/host"
	"github.com/sandbar-edge/sandbar/node/internal/idempotency"
	"github.com/sandbar-edge/sandbar/node/internal/ledger"
	"github.com/sandbar-edge/sandbar/node/internal/ledger/tracing"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/node/internal/route"
	"github.com/sandbar-edge/sandbar/placement"
)

// Parts are the parts of a node that the pipeline and the features use.
type Parts struct {
	Registry   *placement.Registry
	Tokens     *auth.Tokens
	Ledger     *ledger.Ledger
	Gate       *gate.Gate
	Host       *host.Host
	CodePolicy *codepolicy.Checker
	Tracer     *tracing.Tracer
	Log        *slog.Logger
}

// A Pipeline carries out the requests that enter through one node, and those that other nodes forward to it.
type Pipeline struct {
	Parts
	router  *route.Router
	answers *idempotency.Answers
	// requests counts the requests in progress, and bodies counts the bytes of their bodies that are in memory.
	requests, bodies share.Ledger
}

// New returns a pipeline that also serves the other nodes. Work that goes on without its caller ends with detached.
func New(detached context.Context, parts Parts) *Pipeline {
	p := &Pipeline{Parts: parts, answers: idempotency.New(parts.Registry)}
	p.router = route.New(parts.Registry, &executor{p, detached}, parts.Host.VMs.AfterSetup)
	return p
}

// ExpireAnswers drops the answers that have been kept long enough for their idempotency keys.
func (p *Pipeline) ExpireAnswers() { p.answers.Expire(time.Now()) }

// System returns the target for requests that the node makes by itself. They skip validation, authorisation and limits.
func (p *Pipeline) System(key sandbox.Key) op.Target {
	return op.Target{Via: systemDoer{p.router}, Envelope: op.Envelope{Key: key}}
}

type systemDoer struct{ router *route.Router }

func (d systemDoer) Do(ctx context.Context, r op.Request, body io.Reader, emit op.Emit) error {
	_, err := d.router.Do(ctx, r, body, emit)
	return err
}

// sandboxID returns the ID of a request's sandbox, if this node knows it.
func (p *Pipeline) sandboxID(r op.Request) string {
	switch {
	case r.Record != nil:
		return r.Record.ID
	case r.Op.WithoutSandbox:
		return ""
	}
	return p.Registry.Sandboxes.LastID(r.Key)
}

func (p *Pipeline) endSpan(span tracing.Span, r op.Request, outcome string, err error) {
	span.End(outcome, err, func() string { return p.sandboxID(r) })
}

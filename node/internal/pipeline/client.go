package pipeline

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/ledger"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// A Client is one caller's way into the pipeline. A door makes one for each request, once it knows the caller.
type Client struct {
	auth.Caller
	*Pipeline
}

// As returns the client for a caller.
func (p *Pipeline) As(c auth.Caller) *Client { return &Client{c, p} }

// At returns the target for one of the caller's sandboxes.
func (c *Client) At(name string) op.Target { return op.At(c, name) }

// Do carries out a request in the caller's namespace. Use it through op.Typed, which gives the request its types.
func (c *Client) Do(ctx context.Context, r op.Request, body io.Reader, emit op.Emit) error {
	started := time.Now()
	r.Key.Namespace = c.Namespace
	r.Actor = op.ActorOf(c.Caller)
	if err := validate(r, c.Host.Languages); err != nil {
		return err
	}
	span := c.Tracer.Enter(&r)
	err := c.authorize(ctx, r)
	if errors.Is(err, sandbox.Invalid) || errors.Is(err, sandbox.TooLarge) {
		// The network in the request is malformed. Like other bad input, that is neither counted nor audited.
		c.endSpan(span, r, ledger.Outcome(err), err)
		return err
	}
	if err == nil && !r.SkipsRateLimit() {
		err = c.Ledger.Quotas.AdmitRequest(c.Namespace)
	}
	var sent delivery
	if err == nil {
		sent, err = c.send(ctx, r, body, emit)
	}

	outcome := outcomeOf(sent.finished, err)
	c.endSpan(span, r, outcome, err)
	c.report(r, outcome, err, time.Since(started))
	// The node that serves a request audits it. If no node did, this node audits the refusal.
	if !sent.served && isAudited(r, err) && c.Host.Storage.AdmitEvent(c.Namespace) == nil {
		c.Ledger.Record(c.Namespace, c.auditEvent(r, outcome, c.Ledger.InEveryJurisdiction()))
	}
	return err
}

// A delivery is what came of sending a request to its sandbox's owner.
type delivery struct {
	served   bool
	finished op.Finished
}

func (c *Client) send(ctx context.Context, r op.Request, body io.Reader, emit op.Emit) (sent delivery, _ error) {
	err := c.Admit(ctx, func(ctx context.Context) (err error) {
		sent.served, err = c.router.Do(ctx, r, body, func(e op.Event) error {
			if e.Data != nil && ctx.Err() != nil { // A revoked token ends a download too.
				return context.Cause(ctx)
			}
			sent.finished, _ = e.Answer.(op.Finished)
			return emit(e)
		})
		return err
	})
	return sent, err
}

// report counts a request in the metrics, and logs a failure that an operator should know of.
func (c *Client) report(r op.Request, outcome string, err error, took time.Duration) {
	switch sandbox.Code(outcome) {
	case sandbox.Internal, sandbox.Corrupt, sandbox.OutcomeUnknown:
		c.Log.Error("an operation failed", "requestId", c.RequestID, "action", r.Op.Name,
			"namespace", r.Key.Namespace, "sandbox", r.Key.Name, "error", err)
	}
	c.Ledger.Metrics.Operations.WithLabelValues(r.Op.Name, outcome).Inc()
	c.Ledger.Metrics.Seconds.WithLabelValues(r.Op.Name).Observe(took.Seconds())
}

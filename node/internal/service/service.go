// Package service stands behind every front door. It authorises, limits, audits
// and meters each operation, once.
package service

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/internal/share"
	"github.com/sandbar-edge/sandbar/node/internal/audit"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/backups"
	"github.com/sandbar-edge/sandbar/node/internal/bequest"
	"github.com/sandbar-edge/sandbar/node/internal/front"
	"github.com/sandbar-edge/sandbar/node/internal/gate"
	"github.com/sandbar-edge/sandbar/node/internal/host"
	"github.com/sandbar-edge/sandbar/node/internal/languages"
	"github.com/sandbar-edge/sandbar/node/internal/metrics"
	"github.com/sandbar-edge/sandbar/node/internal/once"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/node/internal/route"
	"github.com/sandbar-edge/sandbar/node/internal/tracing"
	"github.com/sandbar-edge/sandbar/node/internal/usage"
	"github.com/sandbar-edge/sandbar/placement"
)

// Config is what a Service is made of.
type Config struct {
	Registry  *placement.Registry
	Tokens    *auth.Tokens
	Audit     *audit.Log
	Usage     *usage.Meter
	Gate      *gate.Gate
	Languages languages.Table
	Metrics   *metrics.Metrics
	Tracer    *tracing.Tracer
	Logs      bequest.Logs
	Backups   *backups.Backups
	Log       *slog.Logger
}

// A Service is a node's operations. It admits a request on the node where that enters,
// and audits and meters it on the node that carries it out.
type Service struct {
	Config
	host    *host.Host
	router  *route.Router
	answers *once.Answers
	// detached ends the work that goes on without its caller.
	detached context.Context
	retire   func()

	requests, bodies, viewers, builds share.Ledger // in progress
	quotas                            quotas
	deleted                           deleted

	relaying sync.Mutex
	relays   map[followed]*relay
}

// Start connects the service to its host and to the other nodes. Work that has outlived
// its caller ends with detached. Retire is called if the node is removed from the cluster.
func (s *Service) Start(detached context.Context, h *host.Host, retire func()) {
	s.detached, s.host, s.retire, s.answers = detached, h, retire, once.New(s.Registry)
	s.router = route.New(s.Registry, executor{s}, h.VMs.AfterSetup)
	s.relays = map[followed]*relay{}
	s.quotas.policy = s.Registry.Policy
	s.serveStates()
	s.serveEvents()
	s.serveUsage()
	s.serveRetirement()
}

// A Caller is a principal at an address.
type Caller struct {
	auth.Principal
	Address, RequestID string
	// Trace is the traceparent that it sent, if any.
	Trace string
	// Ticket, if set, is all that it has.
	Ticket *auth.Ticket
}

// CallerOf returns the one who made an HTTP request.
func CallerOf(p auth.Principal, r *http.Request) Caller {
	address, _, _ := net.SplitHostPort(r.RemoteAddr)
	c := Caller{Principal: p, Address: address, RequestID: r.Header.Get(front.RequestID)}
	if trace := r.Header.Get("Traceparent"); p.ID != "" && len(trace) < 128 { // a stranger may not have requests traced
		c.Trace = trace
	}
	return c
}

// Do carries out a request on a sandbox of the caller's namespace.
func (s *Service) Do(ctx context.Context, c Caller, r op.Request, body io.Reader, emit op.Emit) error {
	started := time.Now()
	r.Key.Namespace = c.Namespace
	r.Actor = op.Actor{
		ID:        c.ID,
		Client:    c.Address,
		Token:     c.Hash,
		Until:     c.ExpiresAt,
		RequestID: c.RequestID,
		Trace:     c.Trace,
	}
	if err := s.check(r); err != nil {
		return err
	}
	var last op.Event
	span := s.Tracer.Enter(&r)
	served := false
	err := authorise(c, r)
	if err == nil {
		err = cmp.Or(s.mayLoseNetwork(ctx, c, r), s.cleanNetwork(ctx, c, &r))
		if errors.Is(err, sandbox.Invalid) || errors.Is(err, sandbox.TooLarge) {
			span.End(outcome(last, err), err, func() string { return s.sandboxID(r) })
			return err
		}
	}
	if err == nil && !isKeys(r) && r.Kind != op.Frames {
		err = s.quotas.admitRequest(c.Namespace)
	}
	if err == nil {
		err = s.admitted(ctx, c, func(ctx context.Context) (err error) {
			served, err = s.router.Do(ctx, r, body, func(e op.Event) error {
				if e.Data != nil && ctx.Err() != nil {
					return context.Cause(ctx)
				}
				last = op.Event{Result: e.Result, Exited: e.Exited}
				return emit(e)
			})
			return err
		})
	}

	outcome := outcome(last, err)
	span.End(outcome, err, func() string { return s.sandboxID(r) })
	if outcome == string(sandbox.Internal) || outcome == string(sandbox.Corrupt) ||
		outcome == string(sandbox.OutcomeUnknown) {
		s.Log.Error(
			"an operation failed",
			"requestId",
			c.RequestID,
			"action",
			r.Kind,
			"namespace",
			r.Key.Namespace,
			"sandbox",
			r.Key.Name,
			"error",
			err,
		)
	}
	s.Metrics.Operations.WithLabelValues(string(r.Kind), outcome).Inc()
	s.Metrics.Seconds.WithLabelValues(string(r.Kind)).Observe(time.Since(started).Seconds())
	if !served && audited(r, err) && s.host.Storage.AdmitEvent(c.Namespace) == nil {
		s.record(c.Namespace, s.event(r, outcome, s.oneJurisdiction()))
	}
	return err
}

// outcome names how an operation ended.
func outcome(last op.Event, err error) string {
	switch {
	case errors.Is(err, context.Canceled):
		return sandbox.RunCancelled
	case err != nil:
		return string(sandbox.Public(err).Code)
	case last.Result != nil && last.Result.Error != nil:
		return last.Result.Error.Code
	case last.Exited != nil && last.Exited.TimedOut:
		return sandbox.RunTimeout
	case last.Exited != nil && last.Exited.ExitCode != 0:
		return "failed"
	}
	return "ok"
}

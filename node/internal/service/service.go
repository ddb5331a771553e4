// Package service stands behind every front door. It authorises, limits, audits
// and meters each operation, once.
package service

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/audit"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/metrics"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/placement"
)

// A Service is a node's operations.
type Service struct {
	Registry *placement.Registry
	Tokens   *auth.Tokens
	Router   op.Doer
	Describe func(*placement.Record) *sandbox.Sandbox
	Audit    *audit.Log
	Metrics  *metrics.Metrics
	Log      *slog.Logger

	requests, bodies tally // in progress
}

// A Caller is a principal at an address.
type Caller struct {
	auth.Principal
	Address string
}

// scopes says what each operation needs. Those that need only Read are not audited.
var scopes = map[op.Kind]string{
	op.RunOnce: auth.Run, op.Run: auth.Run,
	op.Get: auth.Read, op.ReadFile: auth.Read, op.List: auth.Read, op.Export: auth.Read, op.Watch: auth.Read, op.Snapshots: auth.Read,
	op.Create: auth.Write, op.Patch: auth.Write, op.Delete: auth.Write, op.Sleep: auth.Write, op.Restart: auth.Write,
	op.Commit: auth.Write, op.Fork: auth.Write, op.WriteFile: auth.Write, op.Remove: auth.Write, op.Mkdir: auth.Write,
	op.Import: auth.Write, op.Snapshot: auth.Write, op.DropSnapshot: auth.Write, op.Restore: auth.Write,
}

// Do carries out a request on a sandbox of the caller's namespace. A run's result
// is emitted only once the run has been audited.
func (s *Service) Do(ctx context.Context, c Caller, r op.Request, body io.Reader, emit op.Emit) error {
	started := time.Now()
	r.Key.Namespace = c.Namespace
	if err := check(r); err != nil {
		return err
	}
	var record *placement.Record // taken first, in case the request deletes it
	if r.Kind != op.RunOnce {
		record = s.Registry.Record(r.Key)
	}
	var result *sandbox.Result
	err := authorise(c, r)
	if err == nil {
		err = s.admitted(ctx, c, func(ctx context.Context) error {
			if r.Run != nil {
				defer s.noteIfSlow(c, r)()
			}
			return s.Router.Do(ctx, r, body, func(e op.Event) error {
				if e.Data != nil && ctx.Err() != nil {
					return context.Cause(ctx)
				}
				if e.Result == nil {
					return emit(e)
				}
				result = e.Result
				return nil
			})
		})
	}

	outcome := s.outcome(r, result, err)
	s.Metrics.Operations.WithLabelValues(string(r.Kind), outcome).Inc()
	s.Metrics.Seconds.WithLabelValues(string(r.Kind)).Observe(time.Since(started).Seconds())
	if scopes[r.Kind] != auth.Read && !errors.Is(err, sandbox.Overloaded) {
		if record == nil && r.Kind != op.RunOnce { // the request may have created it
			record = s.Registry.Record(r.Key)
		}
		e := s.event(c, r, record, outcome)
		if result != nil {
			e.Usage = &result.Usage
			s.Metrics.RunCPU.Add(max(e.Usage.CPUMs, 0) / 1000)
		}
		s.record(c.Namespace, e)
	}
	if err == nil && result != nil {
		err = emit(op.Event{Result: result})
	}
	return err
}

func check(r op.Request) error {
	var name, detail error
	if r.Kind != op.RunOnce {
		name = sandbox.CheckName(r.Key.Name)
	}
	switch r.Kind {
	case op.Run, op.RunOnce:
		detail = r.Run.Check()
	case op.Create, op.Patch:
		detail = r.Patch.Set.Check()
	case op.Fork:
		detail = sandbox.CheckName(r.Name)
	}
	return cmp.Or(name, detail)
}

func authorise(c Caller, r op.Request) error {
	if r.Kind == op.Fork { // it reads one sandbox and writes another
		return cmp.Or(c.May(auth.Read, r.Key.Name), c.May(auth.Write, r.Name))
	}
	return c.May(scopes[r.Kind], r.Key.Name)
}

// outcome names how an operation ended, and logs a failure that is the node's.
func (s *Service) outcome(r op.Request, result *sandbox.Result, err error) string {
	switch {
	case errors.Is(err, context.Canceled):
		return sandbox.RunCancelled
	case err != nil:
		code := sandbox.Public(err).Code
		if code == sandbox.Internal || code == sandbox.Corrupt || code == sandbox.OutcomeUnknown {
			s.Log.Error("an operation failed", "action", r.Kind, "namespace", r.Key.Namespace, "sandbox", r.Key.Name, "error", err)
		}
		return string(code)
	case result != nil && result.Error != nil:
		return result.Error.Code
	}
	return "ok"
}

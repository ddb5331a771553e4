package service

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync/atomic"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/node/internal/usage"
)

// An executor carries out the requests that are this node's, wherever they entered.
type executor struct{ *Service }

func (x executor) Do(ctx context.Context, r op.Request, body io.Reader, emit op.Emit) error {
	if r.IdempotencyKey == "" || r.Run == nil && r.Exec == nil {
		return x.execute(ctx, r, body, emit)
	}
	return x.answers.Do(ctx, r, emit, func(emit op.Emit) error {
		ctx, done := x.Tokens.While(x.detached, r.Actor.Token, r.Actor.Until)
		defer done()
		return x.execute(ctx, r, body, emit)
	})
}

// execute emits a run's result only once the run has been audited.
func (x executor) execute(ctx context.Context, r op.Request, body io.Reader, emit op.Emit) error {
	if audited(r, nil) && !r.Kind.Frees() {
		if err := x.host.Storage.AdmitEvent(r.Key.Namespace); err != nil {
			return err // which is not audited either
		}
	}
	var last op.Event
	var used usage.Totals
	var written atomic.Int64 // a duplex body may still be read when its request has ended
	if body != nil && r.Run == nil {
		body = counting{body, &written}
	}
	span := x.Tracer.Execute(&r)
	findings, err := x.govern(ctx, r)
	if err == nil {
		finished := x.noteIfSlow(r)
		err = x.host.Do(ctx, r, body, func(e op.Event) error {
			used.BytesRead += int64(len(e.Data))
			if e.Result == nil && e.Exited == nil {
				return emit(e)
			}
			last = e
			return nil
		})
		finished()
	}

	span.End(outcome(last, err), err, func() string { return x.sandboxID(r) })
	var spent *sandbox.Usage
	if last.Result != nil {
		spent = &last.Result.Usage
	} else if last.Exited != nil {
		spent = &last.Exited.Usage
	}
	used.BytesWritten = written.Load()
	if spent != nil {
		used.Runs = 1
		used.CPUMs = max(spent.CPUMs, 0)
		used.WallMs = max(spent.WallMs, 0)
		x.Metrics.RunCPU.Add(used.CPUMs / 1000)
		used.MemoryByteSeconds = float64(spent.MemoryBytes) * used.WallMs / 1000
		if r.Kind != op.RunOnce && (last.Result == nil || last.Result.Tier == "vm") {
			used.CPUMs = 0 // that is the guest's own word, and the host meters all of its VM
		}
	}
	if used != (usage.Totals{}) {
		x.Spent(r.Key.Namespace, x.sandboxID(r), used)
	}
	if audited(r, err) && !errors.Is(err, sandbox.StaleOwner) {
		e := x.event(r, outcome(last, err), x.mayKeep(r))
		e.Usage = spent
		e.Paths = last.Changed.Paths
		e.PathsOmitted = last.Changed.Omitted
		if x.mayKeep(r) {
			e.Findings = findings
		}
		x.record(r.Key.Namespace, e)
	}
	if err == nil && spent != nil {
		err = emit(last)
	}
	return err
}

func (s *Service) sandboxID(r op.Request) string {
	if r.Record != nil {
		return r.Record.ID
	}
	if r.Kind == op.RunOnce {
		return ""
	}
	return s.Registry.LastID(r.Key)
}

type counting struct {
	io.Reader
	bytes *atomic.Int64
}

func (c counting) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.bytes.Add(int64(n))
	return n, err
}

// Execute carries out what a terminal on this node has been told to, for as long as its actor's token lasts.
func (s *Service) Execute(ctx context.Context, r op.Request, emit op.Emit) error {
	if err := cmp.Or(s.check(r), s.quotas.admitRequest(r.Key.Namespace)); err != nil {
		return err
	}
	ctx, done := s.Tokens.While(ctx, r.Actor.Token, r.Actor.Until)
	defer done()
	return executor{s}.execute(ctx, r, nil, emit)
}

package pipeline

import (
	"context"
	"errors"
	"io"
	"sync/atomic"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/ledger/usage"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// An executor carries out the requests for this node's sandboxes, wherever they entered the cluster.
type executor struct {
	*Pipeline
	detached context.Context
}

// Do runs code at most once for each idempotency key. Such a run goes on if its caller leaves, so that a retry can
// get its answer.
func (x *executor) Do(ctx context.Context, r op.Request, body io.Reader, emit op.Emit) error {
	if r.IdempotencyKey == "" || !r.Op.Finishes {
		return x.execute(ctx, r, body, emit)
	}
	return x.answers.Do(ctx, r, emit, func(emit op.Emit) error {
		ctx, done := x.Tokens.While(x.detached, r.Actor.Token, r.Actor.Until)
		defer done()
		return x.execute(ctx, r, body, emit)
	})
}

// execute holds the result of a run or a command back until the request has been metered and audited.
func (p *Pipeline) execute(ctx context.Context, r op.Request, body io.Reader, emit op.Emit) error {
	if isAudited(r, nil) && !r.Op.Frees {
		if err := p.Host.Storage.AdmitEvent(r.Key.Namespace); err != nil {
			return err // The audit log has no room, so this refusal is not audited either.
		}
	}
	code := r.Code()
	work := &execution{emit: emit}
	if body != nil && code.Run == nil { // A run's body only answers its calls of bindings.
		body = countingReader{body, &work.bytesWritten}
	}
	span := p.Tracer.Execute(&r)
	findings, err := p.CodePolicy.Check(ctx, r.Key, code)
	if err == nil {
		ended := p.auditIfSlow(r)
		err = op.Exchange{Request: r, Body: body, Emit: work.observe, FollowUp: followUp{p}}.Handle(ctx, p.Host)
		ended()
	}

	outcome := outcomeOf(work.finished, err)
	p.endSpan(span, r, outcome, err)
	p.meter(r, work)
	// After StaleOwner the request goes to another node, which audits it.
	if isAudited(r, err) && !errors.Is(err, sandbox.StaleOwner) {
		p.auditExecution(r, outcome, work.finished, findings)
	}
	if err != nil || usageOf(work.finished) == nil {
		return err
	}
	return emit(op.Event{Answer: work.finished})
}

// An execution watches one handler's body and events.
type execution struct {
	emit      op.Emit
	finished  op.Finished
	bytesRead int64
	// bytesWritten is atomic because a duplex body may still be read after its request has ended.
	bytesWritten atomic.Int64
}

func (x *execution) observe(e op.Event) error {
	x.bytesRead += int64(len(e.Data))
	if finished, is := e.Answer.(op.Finished); is {
		x.finished = finished
		return nil
	}
	return x.emit(e)
}

type countingReader struct {
	io.Reader
	bytes *atomic.Int64
}

func (c countingReader) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.bytes.Add(int64(n))
	return n, err
}

// usageOf returns nil if no code has finished.
func usageOf(finished op.Finished) *sandbox.Usage {
	switch {
	case finished.Result != nil:
		return &finished.Result.Usage
	case finished.Exited != nil:
		return &finished.Exited.Usage
	}
	return nil
}

func (p *Pipeline) meter(r op.Request, work *execution) {
	used := usage.Totals{BytesRead: work.bytesRead, BytesWritten: work.bytesWritten.Load()}
	if spent := usageOf(work.finished); spent != nil {
		used.Runs = 1
		used.CPUMs = max(spent.CPUMs, 0)
		used.WallMs = max(spent.WallMs, 0)
		used.MemoryByteSeconds = float64(spent.MemoryBytes) * used.WallMs / 1000
		p.Ledger.Metrics.RunCPU.Add(used.CPUMs / 1000)
		inVM := work.finished.Result == nil || work.finished.Result.Tier == "vm"
		if inVM && !r.Op.WithoutSandbox {
			used.CPUMs = 0 // That figure came from the guest. The host meters a sandbox's whole VM from outside.
		}
	}
	if used != (usage.Totals{}) {
		p.Ledger.Spent(r.Key.Namespace, p.sandboxID(r), used)
	}
}

// followUp is op.Call.FollowUp. The request's own envelope names its sandbox and its actor.
type followUp struct{ p *Pipeline }

func (f followUp) Do(ctx context.Context, r op.Request, body io.Reader, emit op.Emit) error {
	if err := validate(r, f.p.Host.Languages); err != nil {
		return err
	}
	if err := f.p.Ledger.Quotas.AdmitRequest(r.Key.Namespace); err != nil {
		return err
	}
	ctx, done := f.p.Tokens.While(ctx, r.Actor.Token, r.Actor.Until)
	defer done()
	return f.p.execute(ctx, r, body, emit)
}

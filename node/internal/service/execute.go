package service

import (
	"context"
	"errors"
	"io"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/node/internal/usage"
)

// An executor carries out the requests that are this node's, wherever they entered.
type executor struct{ *Service }

func (x executor) Do(ctx context.Context, r op.Request, body io.Reader, emit op.Emit) error {
	if r.IdempotencyKey == "" || r.Run == nil {
		return x.execute(ctx, r, body, emit)
	}
	return x.answers.Do(ctx, r, emit, func(emit op.Emit) error {
		ctx, done := x.Tokens.While(x.detached, r.Actor.Token)
		defer done()
		return x.execute(ctx, r, body, emit)
	})
}

// execute emits a run's result only once the run has been audited.
func (x executor) execute(ctx context.Context, r op.Request, body io.Reader, emit op.Emit) error {
	var result *sandbox.Result
	var used usage.Totals
	if body != nil {
		body = counting{body, &used.BytesWritten}
	}
	finished := x.noteIfSlow(r)
	err := x.host.Do(ctx, r, body, func(e op.Event) error {
		if used.BytesRead += int64(len(e.Data)); e.Result == nil {
			return emit(e)
		}
		result = e.Result
		return nil
	})
	finished()

	if result != nil {
		used.Runs, used.CPUMs, used.WallMs = 1, max(result.Usage.CPUMs, 0), max(result.Usage.WallMs, 0)
		x.Metrics.RunCPU.Add(used.CPUMs / 1000)
	}
	if id := x.sandboxID(r); id != "" && used != (usage.Totals{}) {
		x.Usage.Add(id, used)
	}
	if audited(r, err) && !errors.Is(err, sandbox.StaleOwner) {
		e := x.event(r, outcome(result, err), x.mayKeep(r))
		if result != nil {
			e.Usage = &result.Usage
		}
		x.record(r.Key.Namespace, e)
	}
	if err == nil && result != nil {
		err = emit(op.Event{Result: result})
	}
	return err
}

func (s *Service) sandboxID(r op.Request) string {
	if r.Record != nil {
		return r.Record.ID
	} else if r.Kind == op.RunOnce {
		return ""
	}
	return s.Registry.LastID(r.Key)
}

type counting struct {
	io.Reader
	bytes *int64
}

func (c counting) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	*c.bytes += int64(n)
	return n, err
}

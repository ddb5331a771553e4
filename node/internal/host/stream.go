package host

import (
	"context"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// maxSpill is more than an honest worker holds back when its run ends.
const maxSpill = 4 << 20

// A relay carries a run's output to its caller. A slow caller slows the run, and
// cannot keep it from ending: what is left then is sent afterwards.
type relay struct {
	queue   chan sandbox.Output
	spill   []sandbox.Output
	spilled int
}

func (r *relay) print(ctx context.Context, output sandbox.Output) {
	if r.spill == nil {
		select {
		case r.queue <- output:
			return
		case <-ctx.Done():
		}
	}
	if r.spilled += len(output.Data) + 1; r.spilled <= maxSpill {
		r.spill = append(r.spill, output)
	}
}

// runWith reports a run's progress and its result as events.
func runWith(ctx context.Context, r op.Request, emit op.Emit, run func(context.Context, isolates.Job) (sandbox.Result, error)) (err error) {
	var result sandbox.Result
	if job := (isolates.Job{Run: *r.Run}); !r.Stream {
		result, err = run(ctx, job)
	} else if err = emit(op.Event{Started: true}); err == nil {
		result, err = stream(ctx, job, emit, run)
	}
	if err != nil {
		return err
	}
	return emit(op.Event{Result: &result})
}

func stream(ctx context.Context, job isolates.Job, emit op.Emit, run func(context.Context, isolates.Job) (sandbox.Result, error)) (result sandbox.Result, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	r := &relay{queue: make(chan sandbox.Output, 8)}
	job.Print = r.print
	go func() {
		defer close(r.queue)
		result, err = run(ctx, job)
	}()
	var gone error
	send := func(output sandbox.Output) {
		if gone == nil {
			if gone = emit(op.Event{Output: &output}); gone != nil {
				cancel(gone)
			}
		}
	}
	for output := range r.queue {
		send(output)
	}
	for _, output := range r.spill {
		send(output)
	}
	result.Truncated = result.Truncated || r.spilled > maxSpill
	return result, err
}

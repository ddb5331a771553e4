package host

import (
	"cmp"
	"context"
	"io"

	"github.com/sandbar-edge/sandbar/internal/egress"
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
	r.spilled += len(output.Data) + 1
	if r.spilled <= maxSpill {
		r.spill = append(r.spill, output)
	}
}

// runWith reports a run's progress and its result as events.
func (h *Host) runWith(
	ctx context.Context,
	r op.Request,
	body io.Reader,
	emit op.Emit,
	client func() *egress.Client,
	run func(context.Context, isolates.Job) (sandbox.Result, error),
) error {
	var result sandbox.Result
	var changed paths
	job := isolates.Job{Run: *r.Run}
	c := &caller{emit: emit}
	err := h.checkBindings(r)
	defer c.hangUp()
	if r.Duplex {
		c.body = body
	}
	h.equip(&job, r.Key.Namespace, client, c)
	if r.Kind == op.Run {
		job.Changed = changed.add
	}
	if err == nil && !r.Stream {
		result, err = run(ctx, job)
	} else if err == nil {
		if err = c.send(op.Event{Started: true}); err == nil {
			result, err = stream(ctx, job, c.send, run)
		}
	}
	if err != nil && result.Usage.WallMs == 0 {
		return err
	}
	// With an error, such as that of its commit, the result is metered and audited, and goes no further.
	return cmp.Or(err, c.send(op.Event{Result: &result, Changed: changed.take()}))
}

func stream(
	ctx context.Context,
	job isolates.Job,
	emit op.Emit,
	run func(context.Context, isolates.Job) (sandbox.Result, error),
) (result sandbox.Result, err error) {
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

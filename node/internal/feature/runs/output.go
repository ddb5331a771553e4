package runs

import (
	"context"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates"
)

// maxSpill is more output than an honest worker holds back when its run ends.
const maxSpill = 4 << 20

// An outputQueue carries a run's output to its caller. A slow caller slows the run, but cannot keep it from ending.
// Once the run's context has ended, further output is put aside in spill, and is sent afterwards.
type outputQueue struct {
	queue        chan sandbox.Output
	spill        []sandbox.Output
	spilledBytes int
}

func (q *outputQueue) add(ctx context.Context, output sandbox.Output) {
	if q.spill == nil {
		select {
		case q.queue <- output:
			return
		case <-ctx.Done():
		}
	}
	q.spilledBytes += len(output.Data) + 1
	if q.spilledBytes <= maxSpill {
		q.spill = append(q.spill, output)
	}
}

// streaming returns a runner that gives the output to print as it comes. If print fails, the run is cancelled.
func streaming(run runner, print func(sandbox.Output) error) runner {
	return func(ctx context.Context, job isolates.Job) (result sandbox.Result, err error) {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		q := &outputQueue{queue: make(chan sandbox.Output, 8)}
		job.Print = q.add
		go func() {
			defer close(q.queue)
			result, err = run(ctx, job)
		}()
		callerLeft := false
		send := func(output sandbox.Output) {
			if callerLeft {
				return
			}
			if err := print(output); err != nil {
				callerLeft = true
				cancel(err)
			}
		}
		for output := range q.queue {
			send(output)
		}
		for _, output := range q.spill {
			send(output)
		}
		result.Truncated = result.Truncated || q.spilledBytes > maxSpill
		return result, err
	}
}

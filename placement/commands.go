package placement

import (
	"context"
	"errors"
	"time"

	"github.com/sandbar-edge/sandbar/internal/codec"
	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

const (
	// maxBatch bounds a batch's weight. Each command weighs one, plus one for each KiB of its encoding.
	maxBatch = 512
	// While one batch is under way, the next gathers for up to batchPause.
	batchPause  = 3 * time.Millisecond
	maxInFlight = 128
	// callTimeout is how long a healthy leader may take to answer.
	callTimeout = 5 * time.Second
)

// applyCommands carries each command in its encoded form, so that the leader can refuse a single command that it does
// not fully understand.
var applyCommands = mesh.Method[[]codec.Raw, []state.Outcome]{Name: "apply", Lane: mesh.Control}

// A queuedCommand waits to be sent in a batch. Once done is closed, either outcome or again is set.
type queuedCommand struct {
	command codec.Raw
	outcome state.Outcome
	again   *retry
	done    chan struct{}
}

func (p *queuedCommand) weight() int { return 1 + len(p.command)>>10 }

// sendCommands sends the queued commands. A command goes at once if no batch is in flight, and otherwise joins a batch.
func (lc *leaderClient) sendCommands() {
	finished := make(chan struct{}, maxInFlight)
	inFlight := 0
	for {
		var batch []*queuedCommand
		var due <-chan time.Time
		for weight, pauseOver := 0, false; len(batch) == 0 || inFlight == maxInFlight ||
			inFlight > 0 && !pauseOver && weight < maxBatch || len(lc.queue) > 0 && weight < maxBatch; {
			more := lc.queue
			if weight >= maxBatch {
				more = nil
			}
			select {
			case <-lc.ctx.Done():
				return
			case <-finished:
				inFlight--
			case <-due:
				pauseOver = true
			case p := <-more:
				batch, weight = append(batch, p), weight+p.weight()
				if due == nil && inFlight > 0 {
					due = time.After(batchPause)
				}
			}
		}
		inFlight++
		lc.tasks.Go(func() {
			lc.sendBatch(batch)
			finished <- struct{}{}
		})
	}
}

func (lc *leaderClient) sendBatch(batch []*queuedCommand) {
	commands := make([]codec.Raw, len(batch))
	for i, p := range batch {
		commands[i] = p.command
	}
	outcomes, again, err := attempt(lc.ctx, lc, applyCommands, commands, callTimeout)
	for i, p := range batch {
		p.again = again
		if err != nil {
			p.outcome.Err = sandbox.Public(err)
		} else if again == nil {
			p.outcome = outcomes[i]
		}
		close(p.done)
	}
}

// errOutcomeUnknown is part of an error if the command may have been applied, or may still be applied.
var errOutcomeUnknown = errors.New("the outcome is unknown")

// submit repeats a command until its outcome is known, or ctx ends. Its error includes errOutcomeUnknown if an earlier
// attempt may have been applied.
func (lc *leaderClient) submit(ctx context.Context, c state.Command) (state.Outcome, error) {
	encoded, err := codec.Marshal(c)
	if err != nil {
		return state.Outcome{}, err
	}
	var unsure error
	for ctx.Err() == nil && lc.ctx.Err() == nil {
		p := &queuedCommand{command: encoded, done: make(chan struct{})}
		select {
		case lc.queue <- p:
		case <-ctx.Done():
			continue
		case <-lc.ctx.Done():
			continue
		}
		select {
		case <-p.done:
		case <-ctx.Done():
			return state.Outcome{}, errors.Join(lc.stopCause(ctx), errOutcomeUnknown)
		case <-lc.ctx.Done():
			return state.Outcome{}, errors.Join(sandbox.ErrShuttingDown, errOutcomeUnknown)
		}
		if p.again == nil {
			if err := p.outcome.Error(); err != nil {
				return p.outcome, errors.Join(err, unsure)
			}
			return p.outcome, nil
		}
		if !p.again.noEffect {
			unsure = errOutcomeUnknown
		}
		p.again.pause(ctx, lc)
	}
	return state.Outcome{}, errors.Join(lc.stopCause(ctx), unsure)
}

// request is like submit, but fails when the node is cut off from a quorum.
func (lc *leaderClient) request(ctx context.Context, c state.Command) (state.Outcome, error) {
	ctx, done := lc.whileQuorum(ctx)
	defer done()
	return lc.submit(ctx, c)
}

// announce submits a command that changes the shared records, and waits until every live node has the change.
func (lc *leaderClient) announce(ctx context.Context, c state.Command) error {
	_, err := lc.announceWithOutcome(ctx, c)
	return err
}

func (lc *leaderClient) announceWithOutcome(ctx context.Context, c state.Command) (state.Outcome, error) {
	ctx, done := lc.whileQuorum(ctx)
	defer done()
	outcome, err := lc.submit(ctx, c)
	if errors.Is(err, errOutcomeUnknown) && outcome.Err == nil {
		return outcome, sandbox.OutcomeUnknown.Errorf(
			"the cluster lost its quorum, and the change may or may not have been recorded; check once it is back",
		)
	}
	if err == nil {
		// The change is committed even if this wait fails.
		ask(ctx, lc, awaitSpread, outcome.Version, 2*callTimeout)
	}
	return outcome, err
}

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
	// maxBatch bounds a batch's weight, in which a command or a KiB of it is one.
	maxBatch = 512
	// While one batch is under way, the next gathers for up to batchPause.
	batchPause  = 3 * time.Millisecond
	maxInFlight = 128
	// callTimeout is how long a leader that seems well may take to answer.
	callTimeout = 5 * time.Second
)

// applyCommands takes each command encoded, so that the leader can refuse one that it does not wholly understand.
var applyCommands = mesh.Method[[]codec.Raw, []state.Outcome]{Name: "apply", Lane: mesh.Control}

// A pending command waits for its batch.
type pending struct {
	command codec.Raw
	outcome state.Outcome
	again   *unanswered
	done    chan struct{}
}

func (p *pending) weight() int { return 1 + len(p.command)>>10 }

// sendCommands sends a command at once when the node is quiet, and in batches when
// it is not.
func (r *Registry) sendCommands() {
	finished := make(chan struct{}, maxInFlight)
	inFlight := 0
	for {
		var batch []*pending
		var due <-chan time.Time
		for weight, ripe := 0, false; len(batch) == 0 || inFlight == maxInFlight ||
			inFlight > 0 && !ripe && weight < maxBatch || len(r.commands) > 0 && weight < maxBatch; {
			more := r.commands
			if weight >= maxBatch {
				more = nil
			}
			select {
			case <-r.ctx.Done():
				return
			case <-finished:
				inFlight--
			case <-due:
				ripe = true
			case p := <-more:
				batch, weight = append(batch, p), weight+p.weight()
				if due == nil && inFlight > 0 {
					due = time.After(batchPause)
				}
			}
		}
		inFlight++
		r.tasks.Go(func() {
			r.sendBatch(batch)
			finished <- struct{}{}
		})
	}
}

func (r *Registry) sendBatch(batch []*pending) {
	commands := make([]codec.Raw, len(batch))
	for i, p := range batch {
		commands[i] = p.command
	}
	outcomes, again, err := attempt(r.ctx, r, applyCommands, commands, callTimeout)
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

// errUnsure is part of an error if a command may yet have its effect.
var errUnsure = errors.New("the outcome is unknown")

// submit sends a command until its outcome is known, or ctx ends. Its error
// includes errUnsure if an earlier try may have been applied.
func (r *Registry) submit(ctx context.Context, c state.Command) (state.Outcome, error) {
	encoded, err := codec.Marshal(c)
	if err != nil {
		return state.Outcome{}, err
	}
	var unsure error
	for ctx.Err() == nil && r.ctx.Err() == nil {
		p := &pending{command: encoded, done: make(chan struct{})}
		select {
		case r.commands <- p:
		case <-ctx.Done():
			continue
		case <-r.ctx.Done():
			continue
		}
		select {
		case <-p.done:
		case <-ctx.Done():
			return state.Outcome{}, errors.Join(r.whyNot(ctx), errUnsure)
		case <-r.ctx.Done():
			return state.Outcome{}, errors.Join(sandbox.ErrShuttingDown, errUnsure)
		}
		if p.again == nil {
			if err := p.outcome.Error(); err != nil {
				return p.outcome, errors.Join(err, unsure)
			}
			return p.outcome, nil
		}
		if !p.again.certain {
			unsure = errUnsure
		}
		p.again.pause(ctx, r)
	}
	return state.Outcome{}, errors.Join(r.whyNot(ctx), unsure)
}

// patient returns a context that also ends once the node is cut off from its cluster.
func (r *Registry) patient(ctx context.Context) (context.Context, func()) {
	return sandbox.Within(ctx, r.InTouch())
}

// request is submit for a caller who will not wait while the node is cut off.
func (r *Registry) request(ctx context.Context, c state.Command) (state.Outcome, error) {
	ctx, done := r.patient(ctx)
	defer done()
	return r.submit(ctx, c)
}

// serve answers the calls of other nodes, and of this one.
func (r *Registry) serve() {
	whoLeads.Serve(r.mesh, func(context.Context, string, struct{}) (reign, error) {
		r.believe(r.ownReign())
		leader, _ := r.leader.get()
		return leader, nil
	})
	applyCommands.Serve(r.mesh, func(_ context.Context, _ string, commands []codec.Raw) ([]state.Outcome, error) {
		return r.submitAdmitted(commands)
	})
	appliedIndex.Serve(r.mesh, func(context.Context, string, struct{}) (uint64, error) {
		return r.group.Applied(), nil
	})
	renewLease.Serve(r.mesh, r.serveRenewal)
	followShared.Serve(r.mesh, r.serveFollower)
	awaitSpread.Serve(r.mesh, r.serveSpread)
	findRecords.Serve(r.mesh, r.serveQuery)
	findNamespaces.Serve(r.mesh, r.serveNamespaces)
	listChores.Serve(r.mesh, r.serveChores)
	mendReplicas.Serve(r.mesh, r.serveMend)
	getStatus.Serve(r.mesh, r.serveStatus)
	r.serveBackups()
}

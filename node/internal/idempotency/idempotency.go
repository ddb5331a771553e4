// Package idempotency runs code at most once for each idempotency key, and keeps the answer
// for a retry.
//
// The key is committed to Raft before the code runs, with the node that runs it. The
// answer stays in that node's memory, since output never enters the log.
package idempotency

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/placement"
)

var fetchAnswer = mesh.Method[string, answer]{Name: "answer", Lane: mesh.Requests}

// Answers runs requests that have an idempotency key, and answers their repetitions.
type Answers struct {
	members  *placement.Members
	keys     *placement.IdempotencyKeys
	policies *placement.Policies
	*cache
}

// New returns a node's Answers, and starts to serve them to the other nodes.
func New(registry *placement.Registry) *Answers {
	a := &Answers{
		members:  registry.Members,
		keys:     registry.IdempotencyKeys,
		policies: registry.Policies,
		cache:    newCache(),
	}
	fetchAnswer.Serve(a.members.Mesh(), func(ctx context.Context, _, nonce string) (answer, error) {
		return a.await(ctx, nonce)
	})
	return a
}

var errLost = sandbox.OutcomeUnknown.Errorf(
	"a request with this Idempotency-Key was taken up, and its answer is lost or no longer kept; " +
		"check its effect before repeating it under a new key",
)

// Do calls run unless the request's key has been used, and otherwise emits the answer that was kept. The function run
// must go on even if the caller leaves. The Emit that run gets never fails.
func (a *Answers) Do(ctx context.Context, r op.Request, emit op.Emit, run func(op.Emit) error) error {
	for {
		key := *r.Keyed()
		key.Node = a.members.Self().ID
		key.Nonce = rand.Text()
		// The entry comes before the key, so that a retry that finds the key also finds the entry.
		e, err := a.begin(key, a.policies.Get(key.Namespace).MaxRequests)
		if err != nil {
			return err
		}
		held, err := a.keys.Take(key)
		if err == nil && held.Nonce == key.Nonce {
			return a.execute(key, e, emit, run)
		}
		a.finish(key, e, answer{Unstarted: true})
		if err != nil {
			return err
		}
		if r.Stream { // The stream sends heartbeats while the first request goes on.
			if err := emit(op.Event{Started: true}); err != nil {
				return err
			}
		}
		kept, err := a.fetch(ctx, held)
		if err != nil {
			return err
		}
		if !kept.Unstarted {
			return kept.replay(r.Stream, emit)
		}
		time.Sleep(10 * time.Millisecond) // The first request never started, but its key may not be free yet.
	}
}

// execute runs the request that has taken a key, and keeps its answer.
func (a *Answers) execute(key placement.IdempotencyKey, e *entry, emit op.Emit, run func(op.Emit) error) error {
	var kept answer
	var printed sandbox.Capture
	var callerLeft bool
	err := run(func(event op.Event) error {
		if event.Output != nil {
			printed.Add(*event.Output)
		} else if finished, ok := event.Answer.(op.Finished); ok {
			kept = answerOf(finished, &printed)
		}
		if !callerLeft {
			callerLeft = emit(event) != nil
		}
		return nil
	})
	if err != nil {
		kept.Err = sandbox.Public(err)
		// These codes come only from a run that never started.
		switch kept.Err.Code {
		case sandbox.StaleOwner, sandbox.Overloaded, sandbox.Unavailable, sandbox.Interrupted, sandbox.Unplaceable:
			a.keys.Free(key)
			kept.Unstarted = true
		}
	}
	a.finish(key, e, kept)
	return err
}

// fetch waits for the answer of the node that holds a key.
func (a *Answers) fetch(ctx context.Context, held placement.IdempotencyKey) (answer, error) {
	call, done := sandbox.Within(ctx, a.members.LeaseContext(held.Node))
	defer done()
	if !a.members.Node(held.Node).Live {
		return answer{}, errLost
	}
	kept, err := fetchAnswer.Call(call, a.members.Mesh(), held.Node, held.Nonce)
	switch _, answered := errors.AsType[*sandbox.Error](err); {
	case ctx.Err() != nil:
		return kept, context.Cause(ctx)
	case err != nil && !answered:
		return kept, errLost
	}
	return kept, err
}

package placement

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/consensus"
)

// A reign is a leader and its Raft term.
type reign struct {
	ID   string `json:"id"`
	Term uint64 `json:"term"`
}

var whoLeads = mesh.Method[struct{}, reign]{Name: "leader", Lane: mesh.Control}

// leader is this node's belief about who leads.
type leader struct {
	parent context.Context

	mu     sync.Mutex
	reign  reign
	voters []string // as a leader last gave them
	// calls ends with the belief, since calls to a dead leader would hang.
	calls context.Context
	end   context.CancelFunc
}

func (l *leader) init(parent context.Context) {
	l.parent = parent
	l.calls, l.end = context.WithCancel(parent)
}

func (l *leader) get() (reign, context.Context) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.reign, l.calls
}

func (l *leader) knownVoters() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.voters
}

// believe takes up news that is no older than the belief, and reports a change.
func (l *leader) believe(news reign) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if news.ID == "" || news == l.reign || news.Term < l.reign.Term {
		return false
	}
	l.reign = news
	l.restartCalls()
	return true
}

// restartCalls needs l.mu.
func (l *leader) restartCalls() {
	l.end()
	l.calls, l.end = context.WithCancel(l.parent)
}

// ownReign is what Raft knows here, which is nothing unless the node votes.
func (r *Registry) ownReign() reign {
	term := r.group.CurrentTerm()
	if _, id := r.group.LeaderWithID(); term == r.group.CurrentTerm() {
		return reign{string(id), term}
	}
	return reign{}
}

func (r *Registry) believe(news reign) {
	if r.leader.believe(news) {
		r.cfg.Log.Info("the cluster has a leader", "leader", news.ID, "term", news.Term)
	}
}

// trackLeader follows Raft, and asks other nodes while the leader is not answering.
func (r *Registry) trackLeader() {
	elected := make(chan raft.Observation, 1)
	r.group.RegisterObserver(raft.NewObserver(elected, false, func(o *raft.Observation) bool {
		_, ok := o.Data.(raft.LeaderObservation)
		return ok
	}))
	for {
		r.believe(r.ownReign())
		select {
		case <-r.ctx.Done():
			return
		case <-elected:
			continue
		case <-sandbox.Beat(125 * time.Millisecond):
		}
		if !r.lease.answered() && r.mesh.Self().Cluster != "" {
			r.askWhoLeads()
		}
	}
}

func (r *Registry) askWhoLeads() {
	asked := slices.Clone(r.leader.knownVoters())
	limit := len(asked) + 2 // the voters may all have been replaced
	for id := range r.mesh.Addresses() {
		if len(asked) < limit && !slices.Contains(asked, id) {
			asked = append(asked, id)
		}
	}
	for _, id := range asked {
		r.tasks.Go(func() {
			ctx, cancel := context.WithTimeout(r.ctx, time.Second)
			defer cancel()
			if news, err := whoLeads.Call(ctx, r.mesh, id, struct{}{}); err == nil {
				r.believe(news)
			}
		})
	}
}

// An unanswered call may be made again. If it is not certain, it may have had its effect.
type unanswered struct {
	certain bool
	calls   context.Context
}

// attempt calls the leader once. It returns either that or an answer.
func attempt[In, Out any](
	ctx context.Context,
	r *Registry,
	method mesh.Method[In, Out],
	in In,
	timeout time.Duration,
) (out Out, _ *unanswered, err error) {
	leader, calls := r.leader.get()
	if leader.ID == "" {
		return out, &unanswered{true, calls}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	defer context.AfterFunc(calls, cancel)()
	out, err = method.Call(ctx, r.mesh, leader.ID, in)
	switch _, answered := errors.AsType[*sandbox.Error](err); {
	case errors.Is(err, consensus.NotLeader) || errors.Is(err, mesh.ErrUnsent):
		return out, &unanswered{true, calls}, nil
	case errors.Is(err, consensus.Deposed) || err != nil && (!answered || ctx.Err() != nil):
		return out, &unanswered{false, calls}, nil
	}
	return out, nil, err
}

// pause waits before the next attempt, and reports whether to make one.
func (u *unanswered) pause(ctx context.Context, r *Registry) bool {
	select {
	case <-u.calls.Done():
	case <-time.After(50 * time.Millisecond):
	case <-ctx.Done():
	}
	return ctx.Err() == nil && r.ctx.Err() == nil
}

// ask calls the leader until it answers or ctx ends.
func ask[In, Out any](
	ctx context.Context,
	r *Registry,
	method mesh.Method[In, Out],
	in In,
	timeout time.Duration,
) (Out, error) {
	for {
		out, again, err := attempt(ctx, r, method, in, timeout)
		if again == nil {
			return out, err
		}
		if !again.pause(ctx, r) {
			return out, r.whyNot(ctx)
		}
	}
}

func (r *Registry) whyNot(ctx context.Context) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return sandbox.ErrShuttingDown
}

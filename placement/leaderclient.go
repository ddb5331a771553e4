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

// A leaderClient sends this node's calls and commands to the Raft leader, which may be this node. It finds the leader,
// and repeats the calls that get no answer.
type leaderClient struct {
	*process
	group  *consensus.Group
	belief leaderBelief
	queue  chan *queuedCommand

	mu         sync.Mutex
	quorum     context.Context // see quorumContext
	loseQuorum context.CancelCauseFunc
}

func newLeaderClient(p *process, group *consensus.Group) *leaderClient {
	lc := &leaderClient{process: p, group: group, queue: make(chan *queuedCommand, maxBatch)}
	lc.belief.init(p.ctx)
	lc.quorum, lc.loseQuorum = context.WithCancelCause(p.ctx)
	return lc
}

var errCutOff = sandbox.Unavailable.Errorf(
	"this node cannot reach a quorum of the cluster; try another node, or again later",
)

// quorumContext returns a context that ends when the node has been unable to reach a quorum for some seconds. While the
// node is cut off, the context has already ended.
func (lc *leaderClient) quorumContext() context.Context {
	lc.mu.Lock()
	defer lc.mu.Unlock()
	return lc.quorum
}

// whileQuorum returns a child of ctx that also ends when the node is cut off from a quorum.
func (lc *leaderClient) whileQuorum(ctx context.Context) (context.Context, func()) {
	return sandbox.Within(ctx, lc.quorumContext())
}

// noteCutOff fails the calls that wait for a quorum.
func (lc *leaderClient) noteCutOff() {
	lc.mu.Lock()
	defer lc.mu.Unlock()
	if lc.quorum.Err() == nil {
		lc.loseQuorum(errCutOff)
		lc.cfg.Log.Warn("cannot reach a quorum; named sandboxes answer 503 until that changes")
	}
}

// noteQuorum lets calls wait for a quorum again.
func (lc *leaderClient) noteQuorum() {
	lc.mu.Lock()
	defer lc.mu.Unlock()
	if lc.quorum.Err() != nil {
		lc.quorum, lc.loseQuorum = context.WithCancelCause(lc.ctx)
		lc.cfg.Log.Info("in touch with a quorum again")
	}
}

// A leaderTerm is a leader's ID and its Raft term.
type leaderTerm struct {
	ID   string `json:"id"`
	Term uint64 `json:"term"`
}

var whoLeads = mesh.Method[struct{}, leaderTerm]{Name: "leader", Lane: mesh.Control}

// A leaderBelief is this node's best knowledge of which node leads.
type leaderBelief struct {
	parent context.Context

	mu      sync.Mutex
	current leaderTerm
	voters  []string // as a leader last listed them
	// calls ends when the leader changes, so that calls to a dead leader do not hang.
	calls context.Context
	end   context.CancelFunc
}

func (b *leaderBelief) init(parent context.Context) {
	b.parent = parent
	b.calls, b.end = context.WithCancel(parent)
}

// get returns the leader, and the context for calls to that leader.
func (b *leaderBelief) get() (leaderTerm, context.Context) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.current, b.calls
}

func (b *leaderBelief) knownVoters() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.voters
}

// setVoters records the voters. With restartCalls, it also cuts the calls in progress, so that they are repeated.
func (b *leaderBelief) setVoters(voters []string, restartCalls bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.voters = voters
	if restartCalls {
		b.restartCalls()
	}
}

// believe adopts news of a leader, unless the news is from an earlier term. It reports whether the belief changed.
func (b *leaderBelief) believe(news leaderTerm) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if news.ID == "" || news == b.current || news.Term < b.current.Term {
		return false
	}
	b.current = news
	b.restartCalls()
	return true
}

// restartCalls cuts the calls in progress. The caller must hold b.mu.
func (b *leaderBelief) restartCalls() {
	b.end()
	b.calls, b.end = context.WithCancel(b.parent)
}

// raftLeader returns the leader that this node's Raft instance knows. A node outside the Raft group knows none.
func (lc *leaderClient) raftLeader() leaderTerm {
	term := lc.group.CurrentTerm()
	if _, id := lc.group.LeaderWithID(); term == lc.group.CurrentTerm() {
		return leaderTerm{string(id), term}
	}
	return leaderTerm{}
}

func (lc *leaderClient) believe(news leaderTerm) {
	if lc.belief.believe(news) {
		lc.cfg.Log.Info("the cluster has a leader", "leader", news.ID, "term", news.Term)
	}
}

// trackLeader follows Raft's elections. While answered is false, it also asks other nodes which node leads.
func (lc *leaderClient) trackLeader(answered func() bool) {
	elected := make(chan raft.Observation, 1)
	lc.group.RegisterObserver(raft.NewObserver(elected, false, func(o *raft.Observation) bool {
		_, ok := o.Data.(raft.LeaderObservation)
		return ok
	}))
	for {
		lc.believe(lc.raftLeader())
		select {
		case <-lc.ctx.Done():
			return
		case <-elected:
			continue
		case <-sandbox.Beat(125 * time.Millisecond):
		}
		if !answered() && lc.mesh.Self().Cluster != "" {
			lc.askWhoLeads()
		}
	}
}

func (lc *leaderClient) askWhoLeads() {
	asked := slices.Clone(lc.belief.knownVoters())
	// Two other nodes are asked too, since all the known voters may have been replaced.
	limit := len(asked) + 2
	for id := range lc.mesh.Addresses() {
		if len(asked) < limit && !slices.Contains(asked, id) {
			asked = append(asked, id)
		}
	}
	for _, id := range asked {
		lc.tasks.Go(func() {
			ctx, cancel := context.WithTimeout(lc.ctx, time.Second)
			defer cancel()
			if news, err := whoLeads.Call(ctx, lc.mesh, id, struct{}{}); err == nil {
				lc.believe(news)
			}
		})
	}
}

// A retry says that a call got no answer, and may be repeated. If noEffect is false, the call may have had its effect.
type retry struct {
	noEffect bool
	calls    context.Context
}

// attempt calls the leader once. It returns a retry if the leader gave no answer.
func attempt[In, Out any](
	ctx context.Context,
	lc *leaderClient,
	method mesh.Method[In, Out],
	in In,
	timeout time.Duration,
) (out Out, _ *retry, err error) {
	leader, calls := lc.belief.get()
	if leader.ID == "" {
		return out, &retry{true, calls}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	defer context.AfterFunc(calls, cancel)()
	out, err = method.Call(ctx, lc.mesh, leader.ID, in)
	switch _, answered := errors.AsType[*sandbox.Error](err); {
	case errors.Is(err, consensus.NotLeader) || errors.Is(err, mesh.ErrUnsent):
		return out, &retry{true, calls}, nil
	case errors.Is(err, consensus.Deposed) || err != nil && (!answered || ctx.Err() != nil):
		return out, &retry{false, calls}, nil
	}
	return out, nil, err
}

// pause waits before the next attempt, and reports whether to make one.
func (u *retry) pause(ctx context.Context, lc *leaderClient) bool {
	select {
	case <-u.calls.Done():
	case <-time.After(50 * time.Millisecond):
	case <-ctx.Done():
	}
	return ctx.Err() == nil && lc.ctx.Err() == nil
}

// ask calls the leader until it answers or ctx ends.
func ask[In, Out any](
	ctx context.Context,
	lc *leaderClient,
	method mesh.Method[In, Out],
	in In,
	timeout time.Duration,
) (Out, error) {
	for {
		out, again, err := attempt(ctx, lc, method, in, timeout)
		if again == nil {
			return out, err
		}
		if !again.pause(ctx, lc) {
			return out, lc.stopCause(ctx)
		}
	}
}

// askWhileQuorum is like ask, for a slow call that should fail when the node is cut off from a quorum.
func askWhileQuorum[In, Out any](
	ctx context.Context,
	lc *leaderClient,
	method mesh.Method[In, Out],
	in In,
) (Out, error) {
	ctx, done := lc.whileQuorum(ctx)
	defer done()
	return ask(ctx, lc, method, in, time.Minute)
}

// stopCause returns the error for a call that ended because ctx ended or the node stopped.
func (lc *leaderClient) stopCause(ctx context.Context) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return sandbox.ErrShuttingDown
}

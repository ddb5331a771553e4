package placement

import (
	"context"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/plan"
)

// keepVoters changes Raft's members one step at a time.
func (r *Registry) keepVoters() {
	sandbox.Every(r.ctx, 125*time.Millisecond, func() {
		for r.stepVoters() {
		}
	})
}

func (r *Registry) stepVoters() (progressed bool) {
	if r.ledNodes() == nil {
		return false
	}
	next := func() (plan.Step, []string) {
		voters, learners := r.group.Servers()
		if nodes := r.ledNodes(); nodes != nil {
			return nodes.Voters(
				voters,
				learners,
				r.cfg.Node.ID,
				time.Now().Add(-min(replaceVoterAfter, r.cfg.ReplaceAfter)),
			), learners
		}
		return plan.Step{}, nil
	}
	if step, _ := next(); step == (plan.Step{}) {
		return false
	}
	if _, err := r.group.Submit(); err != nil { // a new leader may not have applied every join
		return false
	}
	switch step, learners := next(); {
	case step.HandOver:
		r.handOver()
	case step.Remove != "":
		r.cfg.Log.Info("removing a node from Raft", "node", step.Remove)
		return r.group.Await(func() raft.Future {
			return r.group.RemoveServer(raft.ServerID(step.Remove), 0, callTimeout)
		}) == nil
	case step.Add == "":
	case !slices.Contains(learners, step.Add):
		return r.group.Await(func() raft.Future {
			return r.group.AddNonvoter(raft.ServerID(step.Add), raft.ServerAddress(step.Add), 0, callTimeout)
		}) == nil
	case r.caughtUp(step.Add): // AddVoter would count it at once, and stall commits until it had
		r.cfg.Log.Info("making a node a voter", "node", step.Add)
		return r.group.Await(func() raft.Future {
			return r.group.AddVoter(raft.ServerID(step.Add), raft.ServerAddress(step.Add), 0, callTimeout)
		}) == nil
	}
	return false
}

// caughtUp reports whether a node reaches, within a second, the point where this one is now.
func (r *Registry) caughtUp(id string) bool {
	ctx, cancel := context.WithTimeout(r.ctx, time.Second)
	defer cancel()
	for goal := r.group.Applied(); ; {
		r.group.Submit() // tells followers how far they may apply
		if index, err := appliedIndex.Call(ctx, r.mesh, id, struct{}{}); err == nil && index >= goal {
			return true
		}
		if !sandbox.Pause(ctx, 10*time.Millisecond) {
			return false
		}
	}
}

// handOver passes the leadership to a voter that is serving and has caught up, if there is one. Raft
// refuses every command while it tries, and toward a voter that it cannot reach it may never stop.
func (r *Registry) handOver() {
	voters, _ := r.group.Servers()
	for _, id := range voters {
		if id != r.cfg.Node.ID && r.Node(id).Serving() && r.group.Leads() && r.caughtUp(id) {
			r.cfg.Log.Info("handing over the leadership", "to", id)
			if r.group.Await(func() raft.Future {
				return r.group.LeadershipTransferToServer(raft.ServerID(id), raft.ServerAddress(id))
			}) == nil {
				return
			}
		}
	}
}

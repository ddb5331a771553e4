package placement

import (
	"context"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/plan"
)

var appliedIndex = mesh.Method[struct{}, uint64]{Name: "applied", Lane: mesh.Control}

// keepVoters changes Raft's members one step at a time.
func (ld *leaderRole) keepVoters() {
	sandbox.Every(ld.ctx, 125*time.Millisecond, func() {
		for ld.stepVoters() {
		}
	})
}

func (ld *leaderRole) stepVoters() (progressed bool) {
	if ld.nodesIfLeading() == nil {
		return false
	}
	next := func() (plan.Step, []string) {
		voters, learners := ld.group.Servers()
		if nodes := ld.nodesIfLeading(); nodes != nil {
			downBefore := time.Now().Add(-min(replaceVoterAfter, ld.cfg.ReplaceAfter))
			return nodes.Voters(voters, learners, ld.cfg.Node.ID, downBefore), learners
		}
		return plan.Step{}, nil
	}
	if step, _ := next(); step == (plan.Step{}) {
		return false
	}
	// A new leader may not have applied every join yet, so the step is planned again after a barrier.
	if _, err := ld.group.Submit(); err != nil {
		return false
	}
	switch step, learners := next(); {
	case step.HandOver:
		ld.handOver()
	case step.Remove != "":
		ld.cfg.Log.Info("removing a node from Raft", "node", step.Remove)
		return ld.group.Await(func() raft.Future {
			return ld.group.RemoveServer(raft.ServerID(step.Remove), 0, callTimeout)
		}) == nil
	case step.Add == "":
	case !slices.Contains(learners, step.Add):
		return ld.group.Await(func() raft.Future {
			return ld.group.AddNonvoter(raft.ServerID(step.Add), raft.ServerAddress(step.Add), 0, callTimeout)
		}) == nil
	case ld.caughtUp(step.Add):
		// A new voter counts toward the quorum at once, so a voter that lagged would stall commits.
		ld.cfg.Log.Info("making a node a voter", "node", step.Add)
		return ld.group.Await(func() raft.Future {
			return ld.group.AddVoter(raft.ServerID(step.Add), raft.ServerAddress(step.Add), 0, callTimeout)
		}) == nil
	}
	return false
}

// caughtUp reports whether a node applies, within a second, everything that this node has applied so far.
func (ld *leaderRole) caughtUp(id string) bool {
	ctx, cancel := context.WithTimeout(ld.ctx, time.Second)
	defer cancel()
	for goal := ld.group.Applied(); ; {
		// The empty entry tells the followers how far they may apply.
		ld.group.Submit()
		if index, err := appliedIndex.Call(ctx, ld.mesh, id, struct{}{}); err == nil && index >= goal {
			return true
		}
		if !sandbox.Pause(ctx, 10*time.Millisecond) {
			return false
		}
	}
}

// handOver passes the leadership to a voter that is serving and has caught up, if there is such a voter. The check
// matters, because Raft refuses every command during a transfer, and a transfer to a dead voter may never end.
func (ld *leaderRole) handOver() {
	voters, _ := ld.group.Servers()
	for _, id := range voters {
		if id != ld.cfg.Node.ID && ld.local.node(id).Serving() && ld.group.Leads() && ld.caughtUp(id) {
			ld.cfg.Log.Info("handing over the leadership", "to", id)
			if ld.group.Await(func() raft.Future {
				return ld.group.LeadershipTransferToServer(raft.ServerID(id), raft.ServerAddress(id))
			}) == nil {
				return
			}
		}
	}
}

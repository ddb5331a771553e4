package placement

import (
	"context"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/consensus"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// storesAtOnce bounds a list of pending sweeps, and the changes of replicas in one log entry.
const storesAtOnce = 512

// servePendingSweeps lists the stores that the calling node must sweep. A bucket's sweeps go to the live node with the
// lowest ID that has the bucket.
func (ld *leaderRole) servePendingSweeps(_ context.Context, from string, _ struct{}) (stores []string, _ error) {
	if !ld.group.Leads() {
		return nil, consensus.ErrNotLeader
	}
	ld.group.Read(func(s *state.State) {
		bucket := s.Nodes[from].Bucket
		for id, n := range s.Nodes {
			if n.Live && n.Bucket == bucket && id < from {
				bucket = ""
			}
		}
		for _, who := range []string{from, bucket} {
			for store := range s.PendingSweeps[who] {
				stores = append(stores, store)
				if len(stores) >= storesAtOnce {
					break
				}
			}
		}
	})
	return stores, nil
}

func (ld *leaderRole) serveReplaceDown(_ context.Context, _ string, store string) (sandbox.Replicas, error) {
	look := state.Command{Survey: store}
	outcomes, err := ld.group.Submit(look)
	if err != nil {
		return sandbox.Replicas{}, err
	}
	has := outcomes[0].Survey.Replicas
	nodes := ld.nodesIfLeading()
	live := func(id string) bool { return nodes[id].Live }
	if nodes == nil || has.Enough(live, func(id string) string { return nodes[id].Region }) {
		return has, nil
	}
	want, changed := nodes.Replicas(has, time.Now().Add(time.Hour), true)
	if !changed {
		return has, nil
	}
	if outcomes, err = ld.group.Submit(setReplicasCommand(store, want), look); err != nil {
		return has, err
	}
	return outcomes[1].Survey.Replicas, nil
}

func setReplicasCommand(store string, want sandbox.Replicas) state.Command {
	return state.Command{
		SetReplicas: &state.SetReplicas{Store: store, Version: want.Version, Nodes: want.Nodes, Spread: want.Spread},
	}
}

// keepReplicas gives each store the replicas that it should have. A large cluster has thousands of groups, so after
// each search for work it rests ten times as long as the search took.
func (ld *leaderRole) keepReplicas() {
	sandbox.Every(ld.ctx, renewEvery, func() {
		began := time.Now()
		due := ld.groupsToChange()
		rest := 10 * time.Since(began)
		for from, more := "", len(due) > 0; more; more = from != "" && sandbox.Pause(ld.ctx, 10*time.Millisecond) {
			from = ld.changeReplicas(from, due)
		}
		if rest > renewEvery/2 {
			sandbox.Pause(ld.ctx, rest)
		}
	})
}

// groupsToChange returns the groups that need other replicas. All stores of a group share one slice of nodes, so the
// address of that slice's first element identifies the group. If no group needs a change, no store is read.
func (ld *leaderRole) groupsToChange() map[*string]bool {
	nodes := ld.nodesIfLeading()
	before := time.Now().Add(-ld.cfg.ReplaceAfter)
	if nodes == nil {
		return nil
	}
	var groups []state.Group
	ld.group.Read(func(s *state.State) { groups = s.Groups() })
	due := map[*string]bool{}
	for _, group := range groups {
		if _, changed := nodes.Replicas(group.Replicas, before, false); changed && len(group.Replicas.Nodes) > 0 {
			due[&group.Replicas.Nodes[0]] = true
		}
	}
	return due
}

// changeReplicas changes the replicas of one page of stores. It returns the store at which to continue, or "".
func (ld *leaderRole) changeReplicas(from string, due map[*string]bool) (next string) {
	nodes := ld.nodesIfLeading()
	before := time.Now().Add(-ld.cfg.ReplaceAfter)
	if nodes == nil {
		return ""
	}
	found := map[string]sandbox.Replicas{}
	ld.group.Read(func(s *state.State) {
		next = s.Stores(from, func(id string, has sandbox.Replicas) bool {
			if len(has.Nodes) > 0 && due[&has.Nodes[0]] {
				found[id] = has
			}
			return len(found) < storesAtOnce
		})
	})
	var commands []state.Command
	for id, has := range found {
		if want, changed := nodes.Replicas(has, before, false); changed {
			commands = append(commands, setReplicasCommand(id, want))
		}
	}
	if len(commands) > 0 {
		if _, err := ld.group.Submit(commands...); err != nil {
			return ""
		}
	}
	return next
}

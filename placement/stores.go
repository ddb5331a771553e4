package placement

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/consensus"
	"github.com/sandbar-edge/sandbar/placement/internal/plan"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// choresAtOnce bounds a list of chores, and an entry of changes to replicas.
const choresAtOnce = 512

var (
	listChores   = mesh.Method[struct{}, []string]{Name: "chores", Lane: mesh.Control}
	mendReplicas = mesh.Method[string, sandbox.Replicas]{Name: "mend", Lane: mesh.Control}
)

// Survey returns a store as it is after every command that was sent before the call.
func (r *Registry) Survey(ctx context.Context, store string) (sandbox.Survey, error) {
	outcome, err := r.request(ctx, state.Command{Survey: store})
	if err != nil {
		return sandbox.Survey{}, err
	}
	return *outcome.Survey, nil
}

// ReplaceDownReplicas returns a store's replicas, after replacing those that are down if that
// lets a commit go through.
func (r *Registry) ReplaceDownReplicas(ctx context.Context, store string) (sandbox.Replicas, error) {
	ctx, done := r.patient(ctx)
	defer done()
	return ask(ctx, r, mendReplicas, store, callTimeout)
}

// ReportBehind records that a replica has missed chunks of some stores.
func (r *Registry) ReportBehind(ctx context.Context, node string, stores []string) (err error) {
	var all sync.WaitGroup
	failures := make([]error, len(stores))
	for i, store := range stores {
		all.Go(func() {
			_, failures[i] = r.request(ctx, state.Command{Behind: &state.Report{Store: store, Node: node}})
		})
	}
	all.Wait()
	return errors.Join(failures...)
}

// PendingSweeps returns some of the stores that this node must sweep or repair.
func (r *Registry) PendingSweeps(ctx context.Context) ([]string, error) {
	if r.lease.chores.Load() == 0 {
		return nil, nil
	}
	ctx, done := r.patient(ctx)
	defer done()
	return ask(ctx, r, listChores, struct{}{}, callTimeout)
}

// ReportSwept records that this node's copy of a store, or its bucket's, has all that a
// survey found and nothing else.
func (r *Registry) ReportSwept(ctx context.Context, store string, asOf uint64, bucket bool) error {
	report := &state.Report{Store: store, Node: r.cfg.Node.ID, AsOf: asOf}
	if bucket {
		report.Node = r.cfg.Node.Bucket
	}
	_, err := r.request(ctx, state.Command{Swept: report})
	return err
}

// Peer says where a node is, whether it has a lease, and how far away it seems.
func (r *Registry) Peer(id string) (region string, live bool, roundTrip time.Duration) {
	n := r.Node(id)
	member, _ := r.gossip.Member(id)
	return n.Region, n.Live, member.RoundTrip
}

// serveChores gives a bucket's chores to the first live node that has the bucket.
func (r *Registry) serveChores(_ context.Context, from string, _ struct{}) (stores []string, _ error) {
	if !r.group.Leads() {
		return nil, consensus.ErrNotLeader
	}
	r.group.Read(func(s *state.State) {
		bucket := s.Nodes[from].Bucket
		for id, n := range s.Nodes {
			if n.Live && n.Bucket == bucket && id < from {
				bucket = ""
			}
		}
		for _, who := range []string{from, bucket} {
			for store := range s.PendingSweeps[who] {
				stores = append(stores, store)
				if len(stores) >= choresAtOnce {
					break
				}
			}
		}
	})
	return stores, nil
}

func (r *Registry) serveMend(_ context.Context, _ string, store string) (sandbox.Replicas, error) {
	look := state.Command{Survey: store}
	outcomes, err := r.group.Submit(look)
	if err != nil {
		return sandbox.Replicas{}, err
	}
	has := outcomes[0].Survey.Replicas
	nodes := r.ledNodes()
	live := func(id string) bool { return nodes[id].Live }
	if nodes == nil || has.Enough(live, func(id string) string { return nodes[id].Region }) {
		return has, nil
	}
	want, changed := nodes.Replicas(has, time.Now().Add(time.Hour), true)
	if !changed {
		return has, nil
	}
	if outcomes, err = r.group.Submit(reseat(store, want), look); err != nil {
		return has, err
	}
	return outcomes[1].Survey.Replicas, nil
}

func reseat(store string, want sandbox.Replicas) state.Command {
	return state.Command{
		SetReplicas: &state.SetReplicas{Store: store, Version: want.Version, Nodes: want.Nodes, Spread: want.Spread},
	}
}

// keepReplicas has the leader give stores the replicas that they should have. It rests ten
// times as long as it looks, since a large cluster has thousands of groups.
func (r *Registry) keepReplicas() {
	sandbox.Every(r.ctx, renewEvery, func() {
		began := time.Now()
		due := r.dueGroups()
		rest := 10 * time.Since(began)
		for from, more := "", len(due) > 0; more; more = from != "" && sandbox.Pause(r.ctx, 10*time.Millisecond) {
			from = r.reseatPage(from, due)
		}
		if rest > renewEvery/2 {
			sandbox.Pause(r.ctx, rest)
		}
	})
}

// dueGroups returns the groups that need other replicas, each by the list of nodes that its
// stores share. So when all is well, no store is looked at.
func (r *Registry) dueGroups() map[*string]bool {
	nodes := r.ledNodes()
	before := time.Now().Add(-r.cfg.ReplaceAfter)
	if nodes == nil {
		return nil
	}
	var groups []state.Group
	r.group.Read(func(s *state.State) { groups = s.Groups() })
	due := map[*string]bool{}
	for _, group := range groups {
		if _, changed := nodes.Replicas(group.Replicas, before, false); changed && len(group.Replicas.Nodes) > 0 {
			due[&group.Replicas.Nodes[0]] = true
		}
	}
	return due
}

func (r *Registry) reseatPage(from string, due map[*string]bool) (next string) {
	nodes := r.ledNodes()
	before := time.Now().Add(-r.cfg.ReplaceAfter)
	if nodes == nil {
		return ""
	}
	found := map[string]sandbox.Replicas{}
	r.group.Read(func(s *state.State) {
		next = s.Stores(from, func(id string, has sandbox.Replicas) bool {
			if len(has.Nodes) > 0 && due[&has.Nodes[0]] {
				found[id] = has
			}
			return len(found) < choresAtOnce
		})
	})
	var commands []state.Command
	for id, has := range found {
		if want, changed := nodes.Replicas(has, before, false); changed {
			commands = append(commands, reseat(id, want))
		}
	}
	if len(commands) > 0 {
		if _, err := r.group.Submit(commands...); err != nil {
			return ""
		}
	}
	return next
}

// Copies counts the nodes that are up and hold all of a sandbox's files. A bucket is one.
func (r *Registry) Copies(record *Record) int {
	if record.Replicas.Bucket != "" {
		return 1
	}
	return plan.Nodes(r.Nodes()).CompleteCopies(record.Replicas)
}

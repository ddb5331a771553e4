package placement

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/gossip"
	"github.com/sandbar-edge/sandbar/placement/internal/plan"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// Stores is the cluster's bookkeeping for package storage: which nodes replicate each store, and which stores need a
// sweep. A store is the set of chunks that a sandbox shares with its forks.
type Stores struct {
	*process
	gossip *gossip.Gossip
	client *leaderClient
	local  *LocalCopy
	lease  *Lease
}

var (
	listPendingSweeps   = mesh.Method[struct{}, []string]{Name: "chores", Lane: mesh.Control}
	replaceDownReplicas = mesh.Method[string, sandbox.Replicas]{Name: "mend", Lane: mesh.Control}
)

var findStoreNamespaces = mesh.Method[[]string, map[string]string]{Name: "stores.namespaces", Lane: mesh.Control}

// Survey returns a store's record, which reflects every command that was sent before the call.
func (st *Stores) Survey(ctx context.Context, store string) (sandbox.Survey, error) {
	outcome, err := st.client.request(ctx, state.Command{Survey: store})
	if err != nil {
		return sandbox.Survey{}, err
	}
	return *outcome.Survey, nil
}

// ReplaceDownReplicas returns a store's replicas. If too few of them are up for a commit, it first replaces the others.
func (st *Stores) ReplaceDownReplicas(ctx context.Context, store string) (sandbox.Replicas, error) {
	ctx, done := st.client.whileQuorum(ctx)
	defer done()
	return ask(ctx, st.client, replaceDownReplicas, store, callTimeout)
}

// ReportBehind records that a replica has missed chunks of some stores.
func (st *Stores) ReportBehind(ctx context.Context, node string, stores []string) (err error) {
	var all sync.WaitGroup
	failures := make([]error, len(stores))
	for i, store := range stores {
		all.Go(func() {
			_, failures[i] = st.client.request(ctx, state.Command{Behind: &state.Report{Store: store, Node: node}})
		})
	}
	all.Wait()
	return errors.Join(failures...)
}

// PendingSweeps returns some of the stores that this node must sweep or repair.
func (st *Stores) PendingSweeps(ctx context.Context) ([]string, error) {
	if st.lease.pendingSweeps.Load() == 0 {
		return nil, nil
	}
	ctx, done := st.client.whileQuorum(ctx)
	defer done()
	return ask(ctx, st.client, listPendingSweeps, struct{}{}, callTimeout)
}

// ReportSwept records that this node's copy of a store has exactly the chunks that the survey at asOf required. With
// bucket, the report is about this node's bucket instead.
func (st *Stores) ReportSwept(ctx context.Context, store string, asOf uint64, bucket bool) error {
	report := &state.Report{Store: store, Node: st.cfg.Node.ID, AsOf: asOf}
	if bucket {
		report.Node = st.cfg.Node.Bucket
	}
	_, err := st.client.request(ctx, state.Command{Swept: report})
	return err
}

// NamespacesOf returns the namespace of each store that a sandbox uses.
func (st *Stores) NamespacesOf(ctx context.Context, stores []string) (map[string]string, error) {
	ctx, done := st.client.whileQuorum(ctx)
	defer done()
	return ask(ctx, st.client, findStoreNamespaces, stores, callTimeout)
}

// Peer returns a node's region, whether the node has a lease, and the round trip to it, which is 0 if unknown.
func (st *Stores) Peer(id string) (region string, live bool, roundTrip time.Duration) {
	n := st.local.node(id)
	member, _ := st.gossip.Member(id)
	return n.Region, n.Live, member.RoundTrip
}

// Copies counts the live nodes that hold all of a sandbox's files. A bucket counts as one copy.
func (st *Stores) Copies(record *Record) int {
	if record.Replicas.Bucket != "" {
		return 1
	}
	return plan.Nodes(st.local.nodes()).CompleteCopies(record.Replicas)
}

// Readers returns the live nodes that can read a store, nearest first. For a store in a bucket, it returns only the
// nearest node that has the bucket.
func (st *Stores) Readers(replicas sandbox.Replicas) (ids []string) {
	for id, n := range st.local.nodes() {
		if n.Live && (slices.Contains(replicas.Nodes, id) || replicas.Bucket != "" && n.Bucket == replicas.Bucket) {
			ids = append(ids, id)
		}
	}
	distance := func(id string) time.Duration {
		if _, _, roundTrip := st.Peer(id); id != st.cfg.Node.ID {
			return cmp.Or(roundTrip, time.Hour)
		}
		return 0
	}
	slices.SortFunc(ids, func(a, b string) int { return cmp.Compare(distance(a), distance(b)) })
	if replicas.Bucket != "" {
		return ids[:min(len(ids), 1)]
	}
	return ids
}

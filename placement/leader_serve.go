package placement

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/codec"
	"github.com/sandbar-edge/sandbar/internal/share"
	"github.com/sandbar-edge/sandbar/placement/internal/consensus"
	"github.com/sandbar-edge/sandbar/placement/internal/plan"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// A leaderRole is the work that a node does while it leads Raft. It answers the other nodes' calls, revokes lapsed
// leases, and keeps the voters and the replicas in order. Every node runs it, and it acts only while the node leads.
type leaderRole struct {
	*process
	group  *consensus.Group
	client *leaderClient
	local  *LocalCopy
	lease  *Lease

	followers followerVersions
	// arriving counts, by namespace, the bytes that commands on their way into the log may add to the records.
	arriving share.Ledger
}

// serve registers the calls that other nodes, and this node, make to the leader.
func (ld *leaderRole) serve() {
	whoLeads.Serve(ld.mesh, func(context.Context, string, struct{}) (leaderTerm, error) {
		ld.client.believe(ld.client.raftLeader())
		leader, _ := ld.client.belief.get()
		return leader, nil
	})
	applyCommands.Serve(ld.mesh, func(_ context.Context, _ string, commands []codec.Raw) ([]state.Outcome, error) {
		return ld.submitAdmitted(commands)
	})
	appliedIndex.Serve(ld.mesh, func(context.Context, string, struct{}) (uint64, error) {
		return ld.group.Applied(), nil
	})
	renewLease.Serve(ld.mesh, ld.serveRenewal)
	followShared.Serve(ld.mesh, ld.serveFollower)
	awaitSpread.Serve(ld.mesh, ld.serveSpread)
	findRecords.Serve(ld.mesh, ld.serveQuery)
	findStoreNamespaces.Serve(ld.mesh, ld.serveNamespaces)
	listPendingSweeps.Serve(ld.mesh, ld.servePendingSweeps)
	replaceDownReplicas.Serve(ld.mesh, ld.serveReplaceDown)
	getStatus.Serve(ld.mesh, ld.serveStatus)
	ld.serveBackups()
}

// nodesIfLeading returns the nodes from the state machine. It returns nil if this node does not lead, or has not yet
// applied its own lease.
func (ld *leaderRole) nodesIfLeading() (nodes plan.Nodes) {
	if lease, _ := ld.lease.current(); ld.group.Leads() && ld.lease.Valid() {
		ld.group.Read(func(s *state.State) {
			if s.Nodes[lease.Node].Session == lease.Session {
				nodes = maps.Clone(s.Nodes)
			}
		})
	}
	return nodes
}

func (ld *leaderRole) serveQuery(_ context.Context, _ string, q Query) (page Page, err error) {
	if _, err = ld.group.Submit(); err == nil {
		ld.group.Read(func(s *state.State) { page = s.Find(q) })
	}
	return page, err
}

func (ld *leaderRole) serveNamespaces(_ context.Context, _ string, stores []string) (map[string]string, error) {
	if !ld.group.Leads() {
		return nil, consensus.ErrNotLeader
	}
	found := map[string]string{}
	ld.group.Read(func(s *state.State) {
		for _, store := range stores {
			found[store] = s.NamespaceOf(store)
		}
	})
	return found, nil
}

func (ld *leaderRole) serveBackups() {
	current := func(look func(*state.State)) error {
		_, err := ld.group.Submit()
		if err == nil {
			ld.group.Read(look)
		}
		return err
	}
	listFamilies.Serve(ld.mesh, func(_ context.Context, _ string, q familyQuery) (page familyPage, err error) {
		err = current(func(s *state.State) { page.Families, page.Next = s.Families(q.From, q.Limit) })
		return page, err
	})
	getNamespaces.Serve(ld.mesh, func(context.Context, string, struct{}) (all []string, err error) {
		err = current(func(s *state.State) { all = s.Namespaces() })
		return all, err
	})
	getSettings.Serve(ld.mesh, func(context.Context, string, struct{}) (all Settings, err error) {
		err = current(func(s *state.State) { all = s.Settings() })
		return all, err
	})
}

// followerVersions holds the version that each node's local copy has reached, by node ID.
type followerVersions struct {
	mu       sync.Mutex
	versions map[string]uint64
	followed signal
}

func (f *followerVersions) follows(id string, version uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.versions == nil {
		f.versions = map[string]uint64{}
	}
	f.versions[id] = version
	f.followed.fire()
}

func (f *followerVersions) version(id string) uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.versions[id]
}

// nextFollower returns a channel that is closed when any node next reports its version.
func (f *followerVersions) nextFollower() <-chan struct{} {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.followed.next()
}

func (ld *leaderRole) serveFollower(ctx context.Context, from string, version uint64) (update state.Update, _ error) {
	if !ld.group.Leads() {
		return update, consensus.ErrNotLeader
	}
	ld.followers.follows(from, version)
	look := func(s *state.State) { update = s.Since(version) }
	if changed := ld.group.Read(look); update.Whole == nil && len(update.Changes) == 0 {
		select {
		case <-changed:
			ld.group.Read(look)
		case <-ctx.Done():
		case <-time.After(callTimeout):
		}
	}
	return update, nil
}

// serveSpread waits until every live node has reached a version. A dead node delays it only until its lease is revoked.
func (ld *leaderRole) serveSpread(ctx context.Context, _ string, version uint64) (struct{}, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for ctx.Err() == nil {
		if !ld.group.Leads() {
			return struct{}{}, consensus.ErrNotLeader
		}
		followed := ld.followers.nextFollower()
		spread := true
		changed := ld.group.Read(func(s *state.State) {
			for id, n := range s.Nodes {
				spread = spread && (!n.Live || ld.followers.version(id) >= version)
			}
		})
		if spread {
			break
		}
		select {
		case <-followed:
		case <-changed:
		case <-ctx.Done():
		}
	}
	return struct{}{}, nil
}

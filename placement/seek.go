package placement

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/consensus"
	"github.com/sandbar-edge/sandbar/placement/internal/gossip"
)

const (
	seekEvery = 500 * time.Millisecond
	// maxLostCalled bounds how many lost nodes one round calls.
	maxLostCalled = 4
	// warnEvery limits how often a node logs that it cannot reach the cluster.
	warnEvery = 10 * time.Second
	// reachWithin is how long a join waits for an advertised address to work. The address may be a new name in DNS.
	reachWithin = 10 * time.Second
)

// A seeker joins or founds the cluster when the node starts, and reconnects to nodes that gossip has lost.
type seeker struct {
	*process
	identity *identity
	group    *consensus.Group
	gossip   *gossip.Gossip
	client   *leaderClient
	local    *LocalCopy
	lease    *Lease
}

// seek finds the cluster, and then keeps calling the nodes that gossip has lost.
func (sk *seeker) seek() {
	if err := sk.enter(); err != nil {
		sk.stop(err)
		return
	}
	warned := time.Now()
	for round := 0; round == 0 || sandbox.Await(sk.ctx, seekEvery); round++ {
		sk.rememberPeers()
		known := sk.mesh.Addresses()
		lost := 0
		var addresses []string
		for id, address := range known {
			if _, answers := sk.gossip.Member(id); !answers {
				lost++
				if lost <= maxLostCalled {
					addresses = append(addresses, address)
				}
			}
		}
		var given []string
		if round == 0 || lost > 0 || len(known) == 0 {
			given = sk.cfg.Join
		}
		starting := round == 0 || !sk.lease.everHeld()
		members, refused, err := sk.greet(slices.Concat(addresses, given))
		for _, peer := range members {
			if _, answers := sk.gossip.Member(peer.ID); !answers || round == 0 {
				sk.gossip.Join(peer.ID)
			}
		}
		// A starting node gives up only if every node that it could call has refused it. A remembered node that is
		// merely silent may still come back and form a quorum with this node.
		if alone := sk.group.Alone(); starting && len(members) == 0 && lost == len(known) && lost <= maxLostCalled &&
			sk.knowsAll(known) &&
			(!alone && refused(addresses) || lost == 0 && !sk.cfg.Bootstrap && refused(given)) {
			sk.stop(fmt.Errorf("cannot rejoin the cluster: %w", err))
		}
		_, someRefused := errors.AsType[*mesh.Refusal](err)
		if (someRefused || sk.client.quorumContext().Err() != nil) && err != nil &&
			(round == 0 || time.Since(warned) > warnEvery) {
			warned = time.Now()
			sk.cfg.Log.Warn("cannot reach some nodes", "error", err)
		} else if sk.lease.Valid() && len(sk.local.nodes()) > lost+1 && !sk.mesh.Called() &&
			time.Since(warned) > warnEvery {
			warned = time.Now()
			sk.cfg.Log.Error(sk.unreachable().Error())
		}
	}
}

// knowsAll reports whether every other server of the Raft group has a known address. A server that joined just before
// this node stopped may have none, but that server will call this node.
func (sk *seeker) knowsAll(addresses map[string]string) bool {
	voters, learners := sk.group.Servers()
	return !slices.ContainsFunc(slices.Concat(voters, learners), func(id string) bool {
		return id != sk.cfg.Node.ID && addresses[id] == ""
	})
}

// enter returns once the data directory belongs to a cluster.
func (sk *seeker) enter() error {
	id := sk.identity
	var answered time.Time
	for started, warned := time.Now(), time.Now(); id.Cluster == ""; {
		members, refused, err := sk.greet(sk.cfg.Join)
		founding := sk.cfg.Bootstrap && time.Since(started) >= sk.cfg.FoundAfter
		switch {
		case len(members) > 0:
			if answered.IsZero() {
				answered = time.Now()
			}
			if err := sk.checkReachable(members); err == nil {
				id.Cluster = members[0].Cluster
			} else if time.Since(answered) > reachWithin {
				return fmt.Errorf("cannot join the cluster: %w", err)
			}
		case refused(sk.cfg.Join):
			return fmt.Errorf("cannot join the cluster: %w", err)
		case founding && len(sk.mesh.Found()) == 0:
			id.Cluster = sandbox.NewID()
			id.Founding = true
		default:
			if time.Since(warned) > warnEvery {
				warned = time.Now()
				sk.cfg.Log.Warn("waiting for a node of the cluster to answer", "join", sk.cfg.Join, "error", err)
			}
			select {
			case peer := <-sk.mesh.Found():
				// This is how a founder that has lost its disk rejoins, instead of founding a second cluster.
				id.Cluster = peer.Cluster
				sk.cfg.Log.Info("a cluster already knows this address, so the node joins that", "caller", peer.ID)
			case <-time.After(seekEvery / 2):
			case <-sk.ctx.Done():
				return context.Cause(sk.ctx)
			}
		}
		if id.Cluster != "" {
			id.Peers = sk.mesh.Addresses()
			if err := errors.Join(id.save(sk.cfg), sk.mesh.Enter(id.Cluster)); err != nil {
				return err
			}
		}
	}
	if !id.Founding {
		return nil
	}
	if err := sk.group.Found(); err != nil {
		return err
	}
	sk.cfg.Log.Info(
		"founded a new, empty cluster; once others have joined, replace --bootstrap with --join",
		"cluster",
		id.Cluster,
	)
	id.Founding = false
	return id.save(sk.cfg)
}

// checkReachable tests the network in both directions. One of the members must answer at the address that it
// advertises, and one must call this node back.
func (sk *seeker) checkReachable(members []mesh.Peer) error {
	var addresses []string
	for _, peer := range members {
		addresses = append(addresses, peer.Address)
	}
	if reached, _, err := sk.greet(addresses); len(reached) == 0 {
		sandbox.Pause(sk.ctx, seekEvery)
		return fmt.Errorf(
			"node %s answers at --join, but not at the address that it advertises (%w); correct its --advertise",
			members[0].ID,
			err,
		)
	}
	for deadline := time.Now().Add(time.Second); !sk.mesh.Called(); {
		if !sandbox.Pause(sk.ctx, 2*time.Millisecond) || time.Now().After(deadline) {
			return sk.unreachable()
		}
	}
	return nil
}

func (sk *seeker) unreachable() error {
	return fmt.Errorf(
		"the other nodes answer, but none reaches this one at %s; "+
			"open that UDP port, or give the right address with --advertise",
		sk.cfg.Node.Address,
	)
}

// greet calls every address to which the given addresses resolve, and returns the cluster members that answered. The
// function refused reports whether a subset of the addresses gave only refusals. It ignores this node's own address.
func (sk *seeker) greet(addresses []string) (members []mesh.Peer, refused func([]string) bool, failures error) {
	var mu sync.Mutex
	var all sync.WaitGroup
	refusals := map[string]bool{}
	others := map[string]bool{}
	note := func(address string, peer mesh.Peer, err error) {
		mu.Lock()
		defer mu.Unlock()
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", address, err))
		}
		switch _, refusal := errors.AsType[*mesh.Refusal](err); {
		case refusal:
			refusals[address] = true
		case peer.Process == sk.mesh.Self().Process:
			// This is the node's own address, since all nodes may be given the same --join list.
		case err == nil && peer.Cluster != "":
			members = append(members, peer)
			fallthrough
		default:
			others[address] = true
		}
	}
	for _, address := range slices.Compact(slices.Sorted(slices.Values(addresses))) {
		all.Go(func() {
			resolved, err := sk.mesh.Resolve(sk.ctx, address)
			if err != nil {
				note(address, mesh.Peer{}, err)
			}
			for _, one := range resolved {
				all.Go(func() {
					peer, err := sk.mesh.Greet(sk.ctx, one.String())
					if err == nil && peer.ID == sk.cfg.Node.ID && peer.Process != sk.mesh.Self().Process &&
						!sk.lease.everHeld() {
						sk.stop(
							fmt.Errorf(
								"node %q is running at %s, with a copy of this data directory; "+
									"empty this one, and give it another --name",
								sk.cfg.Node.Name,
								peer.Address,
							),
						)
					}
					note(address, peer, err)
				})
			}
		})
	}
	all.Wait()
	return members, func(some []string) bool {
		return slices.ContainsFunc(some, func(a string) bool {
			return refusals[a]
		}) && !slices.ContainsFunc(some, func(a string) bool { return others[a] })
	}, failures
}

// rememberPeers saves the other nodes' addresses, so that a restart does not depend on the --join addresses. Once the
// local copy lists the cluster's nodes, it forgets all other peers.
func (sk *seeker) rememberPeers() {
	peers := sk.mesh.Addresses()
	if nodes := sk.local.nodes(); len(nodes) > 0 {
		for id := range peers {
			if _, answers := sk.gossip.Member(id); nodes[id].ID == "" {
				delete(peers, id)
				if !answers && sk.lease.Valid() {
					sk.mesh.Forget(id)
				}
			}
		}
	}
	if !maps.Equal(peers, sk.identity.Peers) {
		sk.identity.Peers = peers
		if err := sk.identity.save(sk.cfg); err != nil {
			sk.cfg.Log.Warn("cannot save the other nodes' addresses", "error", err)
		}
	}
}

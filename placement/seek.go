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
)

const (
	seekEvery = 500 * time.Millisecond
	// maxSought bounds the lost nodes that one round calls.
	maxSought = 4
	// complainEvery paces the log of a node that cannot find its cluster.
	complainEvery = 10 * time.Second
	// reachWithin is how long a new node's address, or a member's, may take to work. It may be a fresh name in DNS.
	reachWithin = 10 * time.Second
)

// seek finds the cluster, and then keeps calling the nodes that gossip has lost.
func (r *Registry) seek() {
	if err := r.enter(); err != nil {
		r.stop(err)
		return
	}
	complained := time.Now()
	for round := 0; round == 0 || sandbox.Await(r.ctx, seekEvery); round++ {
		r.rememberPeers()
		known := r.mesh.Addresses()
		lost := 0
		var addresses []string
		for id, address := range known {
			if _, answers := r.gossip.Member(id); !answers {
				lost++
				if lost <= maxSought {
					addresses = append(addresses, address)
				}
			}
		}
		var given []string
		if round == 0 || lost > 0 || len(known) == 0 {
			given = r.cfg.Join
		}
		starting := round == 0 || !r.lease.everHeld()
		members, refused, err := r.greet(slices.Concat(addresses, given))
		for _, peer := range members {
			if _, answers := r.gossip.Member(peer.ID); !answers || round == 0 {
				r.gossip.Join(peer.ID)
			}
		}
		// While any node that it remembers is merely silent, that one may yet make a quorum with it.
		if alone := r.group.Alone(); starting && len(members) == 0 && lost == len(known) && lost <= maxSought &&
			r.knowsAll(known) &&
			(!alone && refused(addresses) || lost == 0 && !r.cfg.Bootstrap && refused(given)) {
			r.stop(fmt.Errorf("cannot rejoin the cluster: %w", err))
		}
		if _, some := errors.AsType[*mesh.Refusal](
			err,
		); (some || r.InTouch().Err() != nil) && err != nil &&
			(round == 0 || time.Since(complained) > complainEvery) {
			complained = time.Now()
			r.cfg.Log.Warn("cannot reach some nodes", "error", err)
		} else if r.Valid() && len(r.Nodes()) > lost+1 && !r.mesh.Called() &&
			time.Since(complained) > complainEvery {
			complained = time.Now()
			r.cfg.Log.Error(r.unreachable().Error())
		}
	}
}

// knowsAll reports whether each of Raft's other servers has an address. One that joined just
// before this node stopped may not, and will call it.
func (r *Registry) knowsAll(addresses map[string]string) bool {
	voters, learners := r.group.Servers()
	return !slices.ContainsFunc(slices.Concat(voters, learners), func(id string) bool {
		return id != r.cfg.Node.ID && addresses[id] == ""
	})
}

// enter returns once the data directory belongs to a cluster.
func (r *Registry) enter() error {
	id := r.identity
	var answered time.Time
	for started, complained := time.Now(), time.Now(); id.Cluster == ""; {
		members, refused, err := r.greet(r.cfg.Join)
		founding := r.cfg.Bootstrap && time.Since(started) >= r.cfg.FoundAfter
		switch {
		case len(members) > 0:
			if answered.IsZero() {
				answered = time.Now()
			}
			if err := r.meet(members); err == nil {
				id.Cluster = members[0].Cluster
			} else if time.Since(answered) > reachWithin {
				return fmt.Errorf("cannot join the cluster: %w", err)
			}
		case refused(r.cfg.Join):
			return fmt.Errorf("cannot join the cluster: %w", err)
		case founding && len(r.mesh.Found()) == 0:
			id.Cluster = sandbox.NewID()
			id.Founding = true
		default:
			if time.Since(complained) > complainEvery {
				complained = time.Now()
				r.cfg.Log.Warn("waiting for a node of the cluster to answer", "join", r.cfg.Join, "error", err)
			}
			select {
			case peer := <-r.mesh.Found():
				// So a founder that has lost its disk rejoins, and founds no second cluster.
				id.Cluster = peer.Cluster
				r.cfg.Log.Info("a cluster already knows this address, so the node joins that", "caller", peer.ID)
			case <-time.After(seekEvery / 2):
			case <-r.ctx.Done():
				return context.Cause(r.ctx)
			}
		}
		if id.Cluster != "" {
			id.Peers = r.mesh.Addresses()
			if err := errors.Join(id.save(r.cfg), r.mesh.Enter(id.Cluster)); err != nil {
				return err
			}
		}
	}
	if !id.Founding {
		return nil
	}
	if err := r.group.Found(); err != nil {
		return err
	}
	r.cfg.Log.Info(
		"founded a new, empty cluster; once others have joined, replace --bootstrap with --join",
		"cluster",
		id.Cluster,
	)
	id.Founding = false
	return id.save(r.cfg)
}

// meet fails unless one of some members that have been greeted calls this node back, and one answers at the address
// that it advertises.
func (r *Registry) meet(members []mesh.Peer) error {
	var addresses []string
	for _, peer := range members {
		addresses = append(addresses, peer.Address)
	}
	if reached, _, err := r.greet(addresses); len(reached) == 0 {
		sandbox.Pause(r.ctx, seekEvery)
		return fmt.Errorf(
			"node %s answers at --join, but not at the address that it advertises (%w); correct its --advertise",
			members[0].ID,
			err,
		)
	}
	for deadline := time.Now().Add(time.Second); !r.mesh.Called(); {
		if !sandbox.Pause(r.ctx, 2*time.Millisecond) || time.Now().After(deadline) {
			return r.unreachable()
		}
	}
	return nil
}

func (r *Registry) unreachable() error {
	return fmt.Errorf(
		"the other nodes answer, but none reaches this one at %s; "+
			"open that UDP port, or give the right address with --advertise",
		r.cfg.Node.Address,
	)
}

// greet calls every address that the given ones resolve to, and returns the members
// of a cluster that answered. Refused reports whether some of them, and all of those that
// are not this node, answered with a refusal.
func (r *Registry) greet(addresses []string) (members []mesh.Peer, refused func([]string) bool, failures error) {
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
		case peer.Process == r.mesh.Self().Process: // every node may be given the same list
		case err == nil && peer.Cluster != "":
			members = append(members, peer)
			fallthrough
		default:
			others[address] = true
		}
	}
	for _, address := range slices.Compact(slices.Sorted(slices.Values(addresses))) {
		all.Go(func() {
			resolved, err := r.mesh.Resolve(r.ctx, address)
			if err != nil {
				note(address, mesh.Peer{}, err)
			}
			for _, one := range resolved {
				all.Go(func() {
					peer, err := r.mesh.Greet(r.ctx, one.String())
					if err == nil && peer.ID == r.cfg.Node.ID && peer.Process != r.mesh.Self().Process &&
						!r.lease.everHeld() {
						r.stop(
							fmt.Errorf(
								"node %q is running at %s, with a copy of this data directory; "+
									"empty this one, and give it another --name",
								r.cfg.Node.Name,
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

// rememberPeers lets a node restart whether or not its --join addresses are up. It
// forgets those that are not in the cluster, once it knows who is.
func (r *Registry) rememberPeers() {
	peers := r.mesh.Addresses()
	if nodes := r.Nodes(); len(nodes) > 0 {
		for id := range peers {
			if _, answers := r.gossip.Member(id); nodes[id].ID == "" {
				delete(peers, id)
				if !answers && r.Valid() {
					r.mesh.Forget(id)
				}
			}
		}
	}
	if !maps.Equal(peers, r.identity.Peers) {
		r.identity.Peers = peers
		if err := r.identity.save(r.cfg); err != nil {
			r.cfg.Log.Warn("cannot save the other nodes' addresses", "error", err)
		}
	}
}
